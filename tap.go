package clientmanager

import (
	"context"
	"errors"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// errRejected has the code by which the SDK knows that a failed write leaves the
// connection usable. The real cause is on the exchange.
var errRejected = &jsonrpc.Error{Code: -32005, Message: "rejected by transport"}

// A tap sits on a connection that carries all requests and answers in one
// stream, and reports to their exchanges. The connection's errors are Faults.
type tap struct {
	mcp.Connection
	link *link

	mu      sync.Mutex
	pending map[jsonrpc.ID]*exchange
}

// newTappedLink returns a link over conn, whose Close must not block.
func newTappedLink(conn mcp.Connection, release func()) *link {
	l := newLink(release)
	t := &tap{Connection: conn, link: l, pending: map[jsonrpc.ID]*exchange{}}
	l.connection = func() mcp.Connection { return t }
	l.send = func(ctx context.Context, x *exchange, next mcp.MethodHandler, req mcp.Request) (mcp.Result, error) {
		res, err := next(ctx, x.method, req)
		if err != nil {
			t.take(x.requestID())
		}
		return res, err
	}
	return l
}

func (t *tap) expect(id jsonrpc.ID, x *exchange) {
	x.begin(id)
	if id.IsValid() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pending[id] = x
	}
}

func (t *tap) take(id jsonrpc.ID) *exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	x := t.pending[id]
	delete(t.pending, id)
	return x
}

func (t *tap) Write(ctx context.Context, msg jsonrpc.Message) error {
	var x *exchange
	if req, ok := msg.(*jsonrpc.Request); ok {
		if x = exchangeFor(ctx, req.Method); x != nil {
			t.expect(req.ID, x)
		}
	}
	err := t.Connection.Write(ctx, msg)
	if err == nil {
		return nil
	}
	f := fault.From(err, fault.Lost)
	if f.EndsSession() {
		t.link.end(f.WithNotRun(false))
	}
	// When a Read fails, the SDK closes the connection under the writes in progress.
	if cause := t.link.ended(); cause != nil && f.Status == 0 {
		f = cause.WithNotRun(f.NotRun)
	}
	if x != nil {
		x.fail(f)
	}
	return errRejected
}

func (t *tap) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		msg, err := t.Connection.Read(ctx)
		if err != nil {
			if !errors.Is(err, context.Canceled) { // by a givenEnd, between two handshakes
				t.link.end(fault.From(err, fault.Lost))
			}
			return nil, err
		}
		resp, ok := msg.(*jsonrpc.Response)
		if !ok {
			return msg, nil
		}
		if x := t.take(resp.ID); x != nil {
			return x.answer(resp), nil
		}
		// A late, repeated or stray answer is ignored.
	}
}

func (t *tap) Close() error {
	t.link.end(errClosedByUser) // unless a failed Read came first
	return t.Connection.Close()
}
