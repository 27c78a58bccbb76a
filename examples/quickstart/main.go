// Quickstart is the README's MCP server: one tool, which calls another server.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

type Team struct {
	Name string `json:"name"`
}

type Sprint struct {
	Points int `json:"points"`
}

type Report struct {
	Points int    `json:"points"`
	Note   string `json:"note,omitempty"`
}

func newServer(m *clientmanager.Manager) *mcp.Server {
	getSprint := clientmanager.Bind[Team, Sprint](m, "scrum-board", "get-sprint")

	server := mcp.NewServer(&mcp.Implementation{Name: "agile-metrics"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "report"},
		func(ctx context.Context, _ *mcp.CallToolRequest, team Team) (*mcp.CallToolResult, Report, error) {
			sprint, err := getSprint(ctx, team)
			if errors.Is(err, clientmanager.ErrUnavailable) {
				return nil, Report{Note: "scrum-board is down"}, nil
			}
			return nil, Report{Points: sprint.Points}, err
		})
	return server
}

func main() {
	m := clientmanager.New(nil)
	defer m.Close()
	err := m.Register(clientmanager.ServerEntry{Name: "scrum-board", URL: "http://localhost:3018/mcp"})
	if err == nil {
		err = newServer(m).Run(context.Background(), &mcp.StdioTransport{})
	}
	if err != nil {
		log.Print(err)
	}
}
