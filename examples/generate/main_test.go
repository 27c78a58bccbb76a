package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A program verifies the generated bindings, and then does what a test adds.
const programStart = `package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/mcp-suite/clientmanager"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, m := context.Background(), clientmanager.New(&clientmanager.Options{Logger: slog.New(slog.DiscardHandler)})
	defer m.Close()
	must(0, m.Sync(must(clientmanager.LoadConfig(os.Args[1]))...))
	tools := Bind(m)
	must(tools, m.Verify(ctx))
`

// generateAndRun generates the bindings of a server, and returns what a program prints that uses them.
func generateAndRun(t *testing.T, server map[string]any, statements string) string {
	dir := t.TempDir()
	config, generated, program := filepath.Join(dir, "mcp.json"), filepath.Join(dir, "tools.go"), filepath.Join(dir, "main.go")
	data, err := json.Marshal(map[string]any{"mcpServers": map[string]any{"s": server}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(config, data, 0o600))
	require.NoError(t, os.WriteFile(program, []byte(programStart+statements+"\n}"), 0o600))
	require.NoError(t, run(config, "s", "main", generated))
	out, err := exec.Command("go", "run", program, generated, config).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestAwkwardSchemas(t *testing.T) {
	item := func(field string) string {
		return `{"type":"object","required":["item"],"properties":{"item":{"$ref":"#/$defs/Item"}},` +
			`"$defs":{"Item":{"title":"Item","type":"object","required":["` + field + `"],"properties":{"` + field + `":{"type":"string"}}}}}`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "s"}, nil)
	for name, schema := range map[string]string{
		"add-item": item("title"),
		"add_item": item("default"),
		"3d.view":  `{"type":"object"}`,
		"42":       `{"type":"object","additionalProperties":true}`,
		"search": `{"type":"object","properties":{"exact":{"type":"boolean","default":true},"since":{"type":"string","format":"date"},` +
			`"tag":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"order":{"enum":["up","down"]}}}`,
	} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema)}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: req.Params.Name + string(req.Params.Arguments)}}}, nil
		})
	}
	site := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	defer site.Close()

	out := generateAndRun(t, map[string]any{"url": site.URL}, `
		println(must(tools.AddItem(ctx, AddItemIn{Item: AddItemInItem{Title: "a"}})))
		println(must(tools.AddItem2(ctx, AddItem2In{Item: AddItem2InItem{Default: "b"}})))
		println(must(tools.Search(ctx, SearchIn{Exact: new(bool)})))
		println(must(tools.Tool(ctx, map[string]any{"x": 1})))`)
	assert.Equal(t, `add-item{"item":{"title":"a"}}
add_item{"item":{"default":"b"}}
search{"exact":false}
42{"x":1}
`, out)
}
