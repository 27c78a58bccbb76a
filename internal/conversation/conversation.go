// Package conversation takes a call from its first request to its result. That may take
// rounds with the user's answers, or the polls of a task. It says what to send, and the
// pool's Exchange sends it.
package conversation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/typed"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// listingTime is how long calls wait to learn which tools require a task. Those with
// AsTask wait longer, since they have asked for one.
const listingTime = 2 * time.Second

var errUnknownMethod = &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound}

// Run makes all the requests of one call, and returns its result.
func Run(ctx context.Context, x *pool.Exchange, params mcp.Params) (mcp.Result, error) {
	if tool, ok := params.(*mcp.CallToolParams); ok && !x.Call.IsDirect() {
		return callTool(ctx, x, tool)
	}
	return makeRounds(ctx, x, params)
}

// callTool makes a tool call that may become a task.
//
// Whether it asks for one is decided beforehand. A server should refuse the plain call of
// a tool that requires a task, but some run it, so a failed call is never repeated as one.
func callTool(ctx context.Context, x *pool.Exchange, params *mcp.CallToolParams) (mcp.Result, error) {
	c := x.Client()
	request := c.DeclaringTasks(params)
	if c.HasTasksPerTool() {
		if support := supportOf(ctx, x, params.Name); support == task.Required || support == task.Optional && x.Call.AsTask {
			request = task.ToolCall{CallToolParams: params, TTL: ampleLifetime(ctx, x)}
		}
	}
	res, err := makeRounds(ctx, x, request)
	switch {
	case x.HasBegun():
	case c.HasTasksPerTool() && (speaksOfTasks(res, err) || errors.Is(err, errUnknownMethod)):
		c.ForgetTaskSupport() // the tool may have changed without a word
	case x.Call.AsTask && !c.HasTasks() && speaksOfTasks(res, err):
		return withRemedy(c.Version(), res, err)
	}
	return res, err
}

// withRemedy adds to a failure that the server may have tasks on another protocol.
func withRemedy(version string, res mcp.Result, err error) (mcp.Result, error) {
	other := transport.StatelessVersion
	if transport.IsStateless(version) {
		other = transport.InitializeVersion
	}
	remedy := fmt.Sprintf("the session has no tasks on protocol %s; if the server has them on %s, set the entry's ProtocolVersion to that", version, other)
	if err != nil {
		return nil, fault.Of(err).Reworded("%w; %s", fault.Of(err).Err, remedy)
	}
	tool := res.(*mcp.CallToolResult)
	tool.Content = append(tool.Content, &mcp.TextContent{Text: remedy})
	return tool, nil
}

// ampleLifetime returns how long the server should keep a task. Some stop it then.
func ampleLifetime(ctx context.Context, x *pool.Exchange) time.Duration {
	lifetime := max(defaultLifetime, x.Call.Timer().Limit())
	if deadline, ok := ctx.Deadline(); ok {
		lifetime = time.Until(deadline)
	}
	return max(lifetime, lifetime+time.Minute) // the sum may overflow
}

// supportOf returns whether a tool can be called as a task, if that is known in good time.
func supportOf(ctx context.Context, x *pool.Exchange, tool string) task.Support {
	tools := x.Client().ListTaskSupport(ctx, x.Header())
	if !wait.IsClosed(tools.Done) {
		patience := time.Until(tools.Started.Add(listingTime))
		if x.Call.AsTask {
			patience = time.Minute
		}
		ctx, cancel := context.WithTimeout(ctx, wait.AtMostHalf(ctx, x.Call.Timer().AtMostAThird(patience)))
		defer cancel()
		wait.ForClose(ctx, tools.Done)
	}
	return tools.Support(tool)
}

// speaksOfTasks reports whether a tool call has failed as if it should have asked for a
// task, or should not have. Some servers say so in a JSON-RPC error, and some in a result.
func speaksOfTasks(res mcp.Result, err error) bool {
	var text string
	if tool, ok := res.(*mcp.CallToolResult); ok && tool.IsError {
		text = typed.FailureText(tool)
	} else if err != nil && fault.Of(err).Kind == fault.Answered {
		text = err.Error()
	}
	return strings.Contains(strings.ToLower(text), "task")
}
