package clientmanager

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// An exchange records what became of one request on one session. It travels in
// the context, through the SDK, to the transport, which reports facts to it that
// the SDK's errors cannot tell. One request may take several rounds: pages,
// elicitations, a retry with other headers.
type exchange struct {
	method  string
	keepRaw bool // see call
	isProbe bool // the manager's own, so no use of the session

	mu       sync.Mutex
	accepted int        // rounds that may have reached the server
	id       jsonrpc.ID // of the latest round, as are the fields below
	fault    *fault.Fault
	payload  wire.Payload
	final    *mcp.CallToolResult // see finish
}

type exchangeKey struct{}

// attach returns a context that carries x for requests of the method.
func (x *exchange) attach(ctx context.Context, method string) context.Context {
	x.method = method
	return context.WithValue(ctx, exchangeKey{}, x)
}

func detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, exchangeKey{}, nil)
}

func exchangeIn(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

// exchangeFor checks the method, because the SDK's own tools/list refresh and
// notifications/cancelled inherit the context of the call that prompts them.
func exchangeFor(ctx context.Context, method string) *exchange {
	if x := exchangeIn(ctx); x != nil && x.method == method {
		return x
	}
	return nil
}

// begin is called before a round is written, so that no doubt is ever missed.
func (x *exchange) begin(id jsonrpc.ID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.accepted++
	x.id, x.fault, x.payload = id, nil, wire.Payload{}
}

func (x *exchange) requestID() jsonrpc.ID {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.id
}

// fail ends the round. Only the first report counts.
func (x *exchange) fail(f *fault.Fault) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.fault != nil {
		return
	}
	if x.fault = f; f.NotRun {
		x.accepted--
	}
}

// answer ends the round, and returns what to give the SDK in place of resp. That
// does not point into resp's buffer.
func (x *exchange) answer(resp *jsonrpc.Response) *jsonrpc.Response {
	switch {
	case errors.Is(resp.Error, wire.ErrMalformed):
		x.fail(&fault.Fault{Err: resp.Error})
	case resp.Error != nil:
		x.fail(&fault.Fault{Kind: fault.Answered, Err: resp.Error})
	case x.method == methodCallTool:
		payload, rest := wire.Lift(resp.Result)
		resp.Result = rest
		x.mu.Lock()
		defer x.mu.Unlock()
		x.payload = payload
	default:
		resp.Result = bytes.Clone(resp.Result)
	}
	return resp
}

// finish ends the request with what answer returned, if that is a tool's last
// word. A transport that has the answer on the caller's own goroutine can then
// fail the SDK's write, and spare the answer a trip through two more goroutines.
func (x *exchange) finish(resp *jsonrpc.Response) bool {
	if x.method != methodCallTool || resp.Error != nil {
		return false
	}
	res := new(mcp.CallToolResult)
	if res.UnmarshalJSON(resp.Result) != nil || res.NeedsInput() || res.InputRequests != nil {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.final = res
	return true
}

// result completes what the SDK returned with what was carried around it.
func (x *exchange) result(res mcp.Result, err error) (mcp.Result, error) {
	x.mu.Lock()
	payload, final := x.payload, x.final
	x.mu.Unlock()
	if final != nil {
		res, err = final, nil
	}
	if tool, ok := res.(*mcp.CallToolResult); ok && err == nil {
		err = payload.Restore(tool, x.keepRaw)
	}
	return res, err
}

// delivered reports whether any round may have been accepted.
func (x *exchange) delivered() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.accepted > 0
}

// explain returns the real cause of the SDK's err.
func (x *exchange) explain(ctx context.Context, l *link, err error) error {
	x.mu.Lock()
	f := x.fault
	x.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err() // even over an error from the server, which may answer the cancellation
	case f != nil:
		return f
	case errors.Is(err, mcp.ErrConnectionClosed):
		l.sessionClosed()
		// A Read error is fresher than whatever first ended the link.
		if errors.As(err, &f) && l.ended() != errClosedByUser {
			return f
		}
		return l.ended()
	}
	return fault.New(fault.Other, "no usable answer: %w", err)
}
