package client

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file decides when a tool call may become a task. See follow.go for what happens then.

// supportLifetime is how long a listing is believed about which tools need a task.
const supportLifetime = time.Minute

// taskOffer is what a session's server offers of tasks. The zero value is nothing.
type taskOffer struct {
	// capabilities declare the extension. They are nil unless the server has it.
	capabilities map[string]any
	// perTool is set if the server has the tasks of 2025-11-25, where each tool says whether it takes part.
	perTool bool
	listed  atomic.Pointer[taskSupport]
}

type taskSupport struct {
	byTool map[string]task.Support
	at     time.Time
}

func (c *Client) noteTaskExtension() {
	_, offered := c.Capabilities().Extensions[task.Extension]
	if offered && c.stateless.Load() && !c.leavesInputToCaller() {
		c.tasks.capabilities = task.Declare(c.meta[mcp.MetaKeyClientCapabilities])
	}
}

// declaringTasks returns params that declare the extension, if the server has it.
func (c *Client) declaringTasks(params mcp.Params) mcp.Params {
	if c.tasks.capabilities != nil {
		params = copyWithMeta(params)
		params.GetMeta()[mcp.MetaKeyClientCapabilities] = c.tasks.capabilities
	}
	return params
}

// callTool is withInput for a tool call whose caller follows tasks.
func (c *Client) callTool(ctx context.Context, a *transport.Attempt, params *mcp.CallToolParams) (mcp.Result, error) {
	if !c.tasks.perTool {
		return c.withInput(ctx, a, c.declaringTasks(params))
	}
	known := c.knownSupport()
	if known == nil && a.WantsTask {
		known = c.listSupport(ctx, a)
	}
	support := known[params.Name]
	a.AsksForTask = support == task.Required || support == task.Optional && a.WantsTask
	res, err := c.withInput(ctx, a, params)
	if known != nil || a.HasTask || !mayBeRefusal(res, err) || c.listSupport(ctx, a)[params.Name] != task.Required {
		return res, err
	}
	// A server must refuse the plain call of a tool that requires a task, so it has not run.
	if a.MayHaveRun() {
		a.MarkFailed(fault.NotRun(errors.New("the tool requires a task")))
	}
	a.AsksForTask = true
	return c.withInput(ctx, a, params)
}

// mayBeRefusal reports whether a plain call has failed as that of a tool which requires a
// task would. Some servers send a JSON-RPC error, and some a result with isError.
func mayBeRefusal(res mcp.Result, err error) bool {
	if err != nil {
		return fault.Of(err).Kind == fault.Answered && fault.Of(err).RPCError != nil
	}
	return res.(*mcp.CallToolResult).IsError
}

// knownSupport returns the tools that can be called as tasks, or nil if that takes a listing.
func (c *Client) knownSupport() map[string]task.Support {
	if listed := c.tasks.listed.Load(); listed != nil && time.Since(listed.at) < supportLifetime {
		return listed.byTool
	}
	return nil
}

// listSupport asks which tools can be called as tasks. It returns nil if the listing fails.
func (c *Client) listSupport(ctx context.Context, call *transport.Attempt) map[string]task.Support {
	ctx, cancel := wait.WithLimit(ctx, wait.AtMostHalf(ctx, c.Link.ConnectTimeout))
	defer cancel()
	byTool := map[string]task.Support{}
	listing := &transport.Attempt{
		Method: transport.MethodListTools, Header: call.Header, HasDeadline: call.HasDeadline, AllPages: true,
		OnPage: func(page json.RawMessage) { task.ReadSupport(page, byTool) },
	}
	if _, err := c.listAll(ctx, listing, new(mcp.ListToolsParams)); err != nil {
		return nil
	}
	c.tasks.listed.Store(&taskSupport{byTool, time.Now()})
	return byTool
}

// withoutTaskTag calls handle with a question that does not name its task, and names the
// task in the answer. The handler may pass the question on to a client that knows of no task.
func withoutTaskTag(ctx context.Context, handle mcp.MethodHandler, method string, req mcp.Request) (mcp.Result, error) {
	var meta map[string]any
	if mcp.HasParams(req) {
		meta = req.GetParams().GetMeta()
	}
	tag := meta[task.RelatedKey]
	delete(meta, task.RelatedKey)
	res, err := handle(ctx, method, req)
	if _, isAnswer := res.(mcp.InputResponse); isAnswer && tag != nil && err == nil {
		res = copyWithMeta(res)
		res.GetMeta()[task.RelatedKey] = tag
	}
	return res, err
}
