// Mcpgo is a server on mcp-go whose tool must be called as a task. Its arguments are the
// port to listen on, and "stateless" if it should give no session IDs.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

var started, cancelled atomic.Int64

func research(ctx context.Context, req mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	started.Add(1)
	select {
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
		cancelled.Add(1)
		return nil, ctx.Err()
	}
	topic := req.GetString("topic", "")
	if req.GetBool("ambiguous", false) {
		schema := map[string]any{"type": "object", "properties": map[string]any{"interpretation": map[string]any{"type": "string"}}}
		answer, err := server.ServerFromContext(ctx).RequestElicitation(ctx,
			mcp.ElicitationRequest{Params: mcp.ElicitationParams{Message: "Which one?", RequestedSchema: schema}})
		if err != nil {
			return nil, err
		}
		topic += fmt.Sprintf(" (%v)", answer.Content.(map[string]any)["interpretation"])
	}
	return mcp.NewToolResultText("Report: " + topic), nil
}

func ledger(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultText(fmt.Sprintf(`{"started":%d,"cancelled":%d}`, started.Load(), cancelled.Load())), nil
}

func main() {
	s := server.NewMCPServer("tasks", "1", server.WithTaskCapabilities(true, true, true), server.WithElicitation())
	s.AddTool(mcp.NewTool("research", mcp.WithString("topic"), mcp.WithBoolean("ambiguous"), mcp.WithTaskSupport(mcp.TaskSupportRequired)), research)
	s.AddTool(mcp.NewTool("ledger"), ledger)
	log.Fatal(server.NewStreamableHTTPServer(s, server.WithStateLess(len(os.Args) > 2)).Start("127.0.0.1:" + os.Args[1]))
}
