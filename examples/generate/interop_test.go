//go:build interop

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

// These servers are installed by interop/run, which runs this test.
func TestRealServers(t *testing.T) {
	tools := os.Getenv("INTEROP_TOOLS")
	npm := func(name string, args ...string) map[string]any {
		return map[string]any{"command": filepath.Join(tools, "npm/node_modules/.bin", name), "args": args}
	}
	memory := npm("mcp-server-memory")
	memory["env"] = map[string]string{"MEMORY_FILE_PATH": filepath.Join(t.TempDir(), "graph.json")}
	assert.Equal(t, "Ada\n", generateAndRun(t, memory, `
		ada := CreateEntitiesInEntitiesElem{Name: "Ada", EntityType: "person", Observations: []string{}}
		must(tools.CreateEntities(ctx, CreateEntitiesIn{Entities: []CreateEntitiesInEntitiesElem{ada}}))
		println(must(tools.ReadGraph(ctx, struct{}{})).Entities[0].Name)`))

	for _, server := range []map[string]any{
		npm("mcp-server-filesystem", t.TempDir()), npm("mcp-server-everything"), npm("playwright-mcp"),
		{"command": filepath.Join(tools, "python-1.28.1/bin/python"), "args": []string{"../../interop/server.py", "stdio"}},
	} {
		generateAndRun(t, server, "")
	}
}
