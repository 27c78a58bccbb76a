// Package conversation takes a call from its first request to its result. That may take
// rounds with the user's answers, or the polls of a task. It says what to send, and the
// pool's Exchange sends it.
package conversation

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/task"
)

// Run makes all the requests of one call, and returns its result.
func Run(ctx context.Context, x *pool.Exchange, params mcp.Params) (mcp.Result, error) {
	if tool, ok := params.(*mcp.CallToolParams); ok && !x.Call.IsDirect() {
		return callTool(ctx, x, tool)
	}
	return makeRounds(ctx, x, params)
}

// callTool makes a tool call that may become a task.
func callTool(ctx context.Context, x *pool.Exchange, params *mcp.CallToolParams) (mcp.Result, error) {
	c := x.Client()
	if !c.HasTasksPerTool() {
		return makeRounds(ctx, x, c.DeclaringTasks(params))
	}
	known := c.KnownSupport()
	if known == nil && x.Call.AsTask {
		known = c.ListSupport(ctx, x.Header())
	}
	if support := known[params.Name]; support == task.Required || support == task.Optional && x.Call.AsTask {
		return makeRounds(ctx, x, task.ToolCall{CallToolParams: params})
	}
	res, err := makeRounds(ctx, x, params)
	if known != nil || x.HasBegun() || !mayBeRefusal(res, err) || c.ListSupport(ctx, x.Header())[params.Name] != task.Required {
		return res, err
	}
	return makeRounds(ctx, x, task.ToolCall{CallToolParams: params})
}

// mayBeRefusal reports whether a plain call has failed as that of a tool which requires a
// task would. Some servers send a JSON-RPC error, and some a result with isError.
func mayBeRefusal(res mcp.Result, err error) bool {
	if err != nil {
		return fault.Of(err).Kind == fault.Answered && fault.Of(err).RPCError != nil
	}
	return res.(*mcp.CallToolResult).IsError
}
