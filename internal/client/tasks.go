package client

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file keeps what a session's server offers of tasks.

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
	if offered && c.stateless.Load() && !c.LeavesInputToCaller() {
		c.tasks.capabilities = task.Declare(c.meta[mcp.MetaKeyClientCapabilities])
	}
}

// DeclaringTasks returns params that declare the extension, if the server has it.
func (c *Client) DeclaringTasks(params mcp.Params) mcp.Params {
	if c.tasks.capabilities != nil {
		params = copyWithMeta(params)
		params.GetMeta()[mcp.MetaKeyClientCapabilities] = c.tasks.capabilities
	}
	return params
}

// HasTasksPerTool reports whether the server has the tasks of 2025-11-25.
func (c *Client) HasTasksPerTool() bool { return c.tasks.perTool }

// KnownSupport returns the tools that can be called as tasks, or nil if that takes a listing.
func (c *Client) KnownSupport() map[string]task.Support {
	if listed := c.tasks.listed.Load(); listed != nil && time.Since(listed.at) < supportLifetime {
		return listed.byTool
	}
	return nil
}

// ListSupport asks which tools can be called as tasks. It returns nil if the listing fails.
func (c *Client) ListSupport(ctx context.Context, header http.Header) map[string]task.Support {
	ctx, cancel := wait.WithLimit(ctx, wait.AtMostHalf(ctx, c.Link.ConnectTimeout))
	defer cancel()
	byTool := map[string]task.Support{}
	listing := &transport.Attempt{
		Method: transport.MethodListTools, Header: header, HasDeadline: c.Link.ConnectTimeout >= 0, AllPages: true,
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
