package client

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/decode"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// A Courier lets send make one request on the session that the pool now has for the caller.
type Courier func(ctx context.Context, send func(context.Context, *Client, *transport.Attempt) error) error

// follow returns the result of the task that a tool call has started. The attempt goes on
// meanwhile, so everything above it sees one long call.
func (c *Client) follow(ctx context.Context, a *transport.Attempt, params mcp.Params, handle *task.Handle) (mcp.Result, error) {
	a.HasTask = true
	if !a.FollowsTasks {
		return nil, fault.New(fault.Other, "the server has started a task, which only CallTool, Call and Bind can follow")
	}
	a.Call.SetTask(handle.ID())
	host := &taskHost{client: c, attempt: a, id: handle.ID(), meta: maps.Clone(params.GetMeta())}
	delete(host.meta, "progressToken")
	data, err := task.Follow(ctx, handle, host, a.Timer, a.Progress)
	if err != nil {
		return nil, err
	}
	res, repairs, err := decode.Take(data, true).Tool(a.KeepRaw)
	if err = c.reportDecoding(a.Method, repairs, err); err != nil {
		return nil, err
	}
	delete(res.Meta, task.RelatedKey)
	return res, nil
}

// A taskHost makes the requests about one task. They stay on the session that started it
// for as long as that works, even if it is retired, since many servers keep tasks there.
type taskHost struct {
	client  *Client
	attempt *transport.Attempt // of the tool call
	id      string
	meta    mcp.Meta // of the tool call, which each request repeats

	moved     atomic.Bool
	successor atomic.Pointer[Client] // that the latest request was made on, once it has moved
}

func (h *taskHost) HasMoved() bool { return h.moved.Load() }
func (h *taskHost) Go(f func())    { h.client.Link.Go(f) }

func (h *taskHost) Request(ctx context.Context, method string, params *task.Params) (result json.RawMessage, gone bool, err error) {
	send := func(ctx context.Context, c *Client, a *transport.Attempt) (err error) {
		if c != h.client {
			h.successor.Store(c)
			c.calls.Doubt() // the task's questions may now come on that session
		}
		a.Method, a.Call = method, h.attempt.Call
		mark := c.Link.Trail.Mark()
		taken, err := linkCarrier{c}.fetch(ctx, a, h.withMeta(c, params))
		if err != nil && ctx.Err() != nil {
			return c.Link.Interrupted(ctx, mark)
		}
		result = taken.JSON
		return err
	}
	c := h.client
	if courier := c.config.Successor(); courier != nil && h.moved.Load() {
		err = courier(ctx, send)
		return result, false, err
	}
	header, err := c.config.HeaderFor(ctx)
	if err != nil {
		return nil, false, err
	}
	borrowed, finish := c.config.Borrow(ctx, header)
	err = send(borrowed, c, &transport.Attempt{Header: header, HasDeadline: h.attempt.HasDeadline})
	finish(err)
	switch f := fault.Of(err); {
	case err == nil, f.IsTemporary() && c.Link.Err() == nil, f.Kind == fault.Answered && !f.IsTrouble() && !f.BlamesSession:
	case c.config.Successor() != nil:
		h.moved.Store(true)
	default:
		gone = c.Link.Err() != nil || f.Kind == fault.Stale
	}
	return result, gone, err
}

func (h *taskHost) withMeta(c *Client, params *task.Params) mcp.Params {
	params.Meta = maps.Clone(h.meta)
	if c == h.client {
		return params
	}
	return c.declaringTasks(c.withSessionKeys(params))
}

func (h *taskHost) Cancel() {
	c := cmp.Or(h.successor.Load(), h.client)
	a := &transport.Attempt{Method: task.MethodCancel}
	if out, err := newRequest(a, c.Link.NextNumber(), h.withMeta(c, &task.Params{TaskID: h.id})); err == nil {
		c.Link.SendLater(out)
	}
}

func (h *taskHost) Answer(ctx context.Context, questions mcp.InputRequestMap) (mcp.InputResponseMap, error) {
	defer h.attempt.Call.Ask()()
	answers, err := h.client.answerAll(h.client.forHandler(ctx, nil), questions)
	if err != nil {
		return nil, fault.New(fault.Other, "the server asked for input: %w", err)
	}
	return answers, nil
}
