package clientmanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/mempipe"
)

var errDialedClosed = fault.New(fault.Lost, "the connection was closed")

// connectDial connects over a transport of the user's: what the entry's Dial
// returns, or the one given to ConnectInMemory. Nothing in it is trusted to honour
// a context, so it runs aside wherever someone is waiting.
func connectDial(ctx context.Context, t *target, dial func(context.Context) (mcp.Transport, error)) (*link, error) {
	var conn mcp.Connection
	var err error
	dialed := make(chan struct{})
	go func() {
		defer close(dialed)
		var transport mcp.Transport
		if transport, err = dial(ctx); err == nil && isNil(transport) {
			err = errors.New("the Dial function returned no transport")
		} else if err == nil {
			conn, err = transport.Connect(ctx)
		}
	}()
	f := &foreign{reconnects: t.given == nil}
	release := func() {
		limit := t.policy.StopTimeout
		if isClosed(dialed) {
			limit *= 3 // a foreign Close may take as many steps as stopping a child does
		}
		finishesWithin(limit, func() {
			if <-dialed; err == nil {
				_ = conn.Close()
			}
			f.wait()
		})
	}
	if !closes(ctx, dialed) {
		return newLink(release), ctx.Err() // the connection may yet arrive
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect: %w", withoutURL(err))
	}

	whenClosed := errDialedClosed
	if t.given != nil {
		whenClosed = errPairClosed
	}
	if end, ok := conn.(*mempipe.End); ok {
		return newPairLink(end, whenClosed, release), nil
	}
	// The connection is not wrapped: that would hide the unexported hook by which
	// the SDK's HTTP transport learns the protocol version.
	f.link = newLink(release)
	f.link.connection = func() mcp.Connection { return conn }
	f.link.send, f.link.silence, f.link.whenClosed = f.send, f.silence, whenClosed
	return f.link, nil
}

// A foreign transport reports nothing, so whatever is handed to it may have run,
// and the SDK's errors are all there is to go by.
type foreign struct {
	link       *link
	reconnects bool

	mu       sync.Mutex
	answered bool
	closed   bool
	sends    sync.WaitGroup // added to under mu, while not closed
}

func (f *foreign) send(ctx context.Context, x *exchange, sdk mcp.MethodHandler, req mcp.Request) (mcp.Result, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	var res mcp.Result
	var err error
	done := make(chan struct{})
	f.mu.Lock()
	if f.closed {
		f.mu.Unlock()
		return nil, mcp.ErrConnectionClosed
	}
	x.begin(jsonrpc.ID{})
	f.sends.Go(func() {
		defer close(done)
		res, err = sdk(ctx, x.method, req)
	})
	f.mu.Unlock()
	if !closes(ctx, done) || err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		x.fail(f.interpret(err))
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answered = true
	return res, nil
}

func (f *foreign) interpret(err error) *fault.Fault {
	var rpcErr *jsonrpc.Error
	switch {
	case errors.Is(err, mcp.ErrConnectionClosed), errors.Is(err, mcp.ErrSessionMissing): // err may hold the session ID
	case errors.As(err, &rpcErr) && errors.Is(err, errRejected) && httpx.SaysSessionOver(rpcErr.Message):
		// The SDK would go on using this session for ever.
	case rpcErr != nil && rpcErr.Code != errRejected.Code:
		return &fault.Fault{Kind: fault.Answered, Err: rpcErr}
	case rpcErr != nil:
		return &fault.Fault{Kind: fault.Dropped, Err: withoutURL(err)}
	case errors.Is(err, io.ErrClosedPipe), errors.Is(err, io.EOF):
	default:
		// The SDK may be about to close the session, and a new one costs little.
		if f.reconnects {
			f.link.end(fault.New(fault.Expired, "the session was given up after an error"))
		}
		return fault.New(fault.Other, "no usable answer: %w", withoutURL(err))
	}
	f.link.sessionClosed()
	return f.link.whenClosed
}

func (f *foreign) silence() (hint, stderr string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answered || f.reconnects {
		return "", ""
	}
	return "perhaps " + hintEndNotTaken, ""
}

func (f *foreign) wait() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.sends.Wait()
}

// withoutURL drops the wrapper in which net/http quotes a URL, query and all.
func withoutURL(err error) error {
	if urlErr := new(url.Error); errors.As(err, &urlErr) {
		return urlErr.Err
	}
	return err
}
