package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/callers"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file keeps what a session's server offers of tasks.

// taskOffer is what a session's server offers of tasks. The zero value is nothing.
type taskOffer struct {
	// capabilities declare the extension. They are nil unless the server has it.
	capabilities map[string]any
	// perTool is set if the server has the tasks of 2025-11-25, where each tool says whether it takes part.
	perTool bool

	mu      sync.Mutex
	listing *TaskListing // nil if the tools have changed since the latest
}

func (c *Client) noteTaskExtension() {
	_, offered := c.Capabilities().Extensions[task.Extension]
	_, isOpaque := c.carrier.(sdkCarrier) // the SDK would take a handle for an empty result
	if offered && c.stateless.Load() && !c.LeavesInputToCaller() && !isOpaque {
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

// HasTasks reports whether the server offers tasks of either form on this session.
func (c *Client) HasTasks() bool { return c.tasks.perTool || c.tasks.capabilities != nil }

// HasTasksPerTool reports whether the server has the tasks of 2025-11-25.
func (c *Client) HasTasksPerTool() bool { return c.tasks.perTool }

// A TaskListing finds out which tools can be called as tasks. All of a session's calls share it.
type TaskListing struct {
	Started time.Time
	Done    chan struct{}

	// These are set before Done is closed.
	byTool  map[string]task.Support
	err     error
	pacer   wait.Pacer
	retryAt time.Time
}

// Support returns what the listing says of a tool, which is nothing until it is done.
func (l *TaskListing) Support(tool string) task.Support {
	if !wait.IsClosed(l.Done) {
		return ""
	}
	return l.byTool[tool]
}

// ListTaskSupport returns the latest listing. If there is none, or it has failed a while
// ago, it starts one for the call that has ctx and header, which may end before it does.
func (c *Client) ListTaskSupport(ctx context.Context, header http.Header) *TaskListing {
	c.tasks.mu.Lock()
	defer c.tasks.mu.Unlock()
	last := c.tasks.listing
	if last != nil && (!wait.IsClosed(last.Done) || last.err == nil || time.Now().Before(last.retryAt)) {
		return last
	}
	l := &TaskListing{Started: time.Now(), Done: make(chan struct{})}
	if last != nil {
		l.pacer = last.pacer
		if errors.Is(last.err, context.DeadlineExceeded) {
			l.Started = last.Started // calls have waited for it long enough
		}
	}
	c.tasks.listing = l
	c.Link.Go(func() {
		defer close(l.Done)
		if l.byTool, l.err = c.readTaskSupport(callers.WithValues(c.ctx, ctx), header); l.err != nil {
			l.retryAt = time.Now().Add(l.pacer.Next(fault.Of(l.err).RetryAfter))
		}
	})
	return l
}

// readTaskSupport returns what it has read, even with an error.
func (c *Client) readTaskSupport(ctx context.Context, header http.Header) (map[string]task.Support, error) {
	ctx, cancel := wait.WithLimit(ctx, c.Link.ConnectTimeout)
	defer cancel()
	byTool := map[string]task.Support{}
	listing := &transport.Attempt{
		Method: transport.MethodListTools, Header: header, HasDeadline: c.Link.ConnectTimeout >= 0, AllPages: true,
		OnPage: func(page json.RawMessage) { task.ReadSupport(page, byTool) },
	}
	if _, err := c.Request(ctx, listing, new(mcp.ListToolsParams)); err != nil {
		return byTool, cmp.Or(ctx.Err(), err)
	}
	return byTool, nil
}

// ForgetTaskSupport makes the next call list the tools again.
func (c *Client) ForgetTaskSupport() {
	c.tasks.mu.Lock()
	defer c.tasks.mu.Unlock()
	c.tasks.listing = nil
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
