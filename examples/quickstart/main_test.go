package main

import (
	"context"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

func TestReport(t *testing.T) {
	board := mcp.NewServer(&mcp.Implementation{Name: "scrum-board"}, nil)
	mcp.AddTool(board, &mcp.Tool{Name: "get-sprint"},
		func(context.Context, *mcp.CallToolRequest, Team) (*mcp.CallToolResult, Sprint, error) {
			return nil, Sprint{Points: 34}, nil
		})

	m := clientmanager.New(nil)
	defer m.Close()
	if err := m.RegisterMany(
		clientmanager.ServerEntry{Name: "scrum-board", Server: board},
		clientmanager.ServerEntry{Name: "agile-metrics", Server: newServer(m)},
	); err != nil {
		t.Fatal(err)
	}

	got, err := clientmanager.Call[Report](t.Context(), m, "agile-metrics", "report", Team{Name: "platform"})
	if err != nil || got.Points != 34 {
		t.Fatalf("got %+v, %v", got, err)
	}
}
