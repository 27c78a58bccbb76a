package recipes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

type agentTool struct {
	*mcp.Tool // its description and schema, for the model
	Call      func(context.Context, json.RawMessage) (*mcp.CallToolResult, error)
}

func allTools(ctx context.Context, m *clientmanager.Manager) (map[string]agentTool, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // so that a server that hangs costs a turn no more
	defer cancel()
	servers := m.RegisteredServers()
	lists, errs := make([][]*mcp.Tool, len(servers)), make([]error, len(servers))
	var listings sync.WaitGroup
	for i, server := range servers {
		listings.Go(func() { lists[i], errs[i] = m.ListTools(ctx, server) })
	}
	listings.Wait()

	tools := map[string]agentTool{}
	for i, server := range servers {
		for _, tool := range lists[i] {
			call := func(ctx context.Context, args json.RawMessage) (*mcp.CallToolResult, error) {
				return m.CallTool(ctx, server, tool.Name, args)
			}
			tools[agentName(server, tool.Name)] = agentTool{tool, call}
		}
	}
	return tools, errors.Join(errs...)
}

var notForModels = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

func agentName(server, tool string) string {
	name := server + "_" + tool
	if len(name) <= 64 && !notForModels.MatchString(name) && !strings.Contains(server, "_") {
		return name
	}
	sum := sha256.Sum256([]byte(server + "\n" + tool))
	return fmt.Sprintf("%.55s-%x", notForModels.ReplaceAllString(name, "-"), sum[:4])
}

func instructionsOf(ctx context.Context, m *clientmanager.Manager, server string) (string, error) {
	session, err := m.Client(ctx, server)
	if err != nil {
		return "", err
	}
	return session.InitializeResult().Instructions, nil
}
