package clientmanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/mempipe"
)

var errDialedClosed = fault.New(fault.Lost, "the connection was closed")

// connectDial connects over whatever the entry's Dial returns.
func connectDial(ctx context.Context, t *target) (*link, error) {
	return openTransport(ctx, t.policy, errDialedClosed, t.entry.Dial)
}

// openTransport links to a transport of the user's. Nothing in it is trusted to
// honour a context, so it runs aside wherever a caller is waiting.
func openTransport(ctx context.Context, policy Policy, whenClosed *fault.Fault, dial func(context.Context) (mcp.Transport, error)) (*link, error) {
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
	f := new(foreign)
	release := func() {
		limit := policy.StopTimeout
		if isClosed(dialed) {
			limit *= 3 // a foreign Close may take as many steps as stopping a child does
		}
		ctx, cancel := within(context.Background(), limit)
		defer cancel()
		finishes(ctx, func() {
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

	if end, ok := conn.(*mempipe.End); ok {
		l := newTappedLink(pairConn{end, whenClosed}, release)
		l.silence = func() (hint, stderr string) {
			if end.PeerTaken() {
				return "", ""
			}
			return hintEndNotTaken, ""
		}
		return l, nil
	}
	// The connection is not wrapped: that would hide the unexported hook by which
	// the SDK's HTTP transport learns the protocol version.
	l := newLink(release)
	l.connection = func() mcp.Connection { return conn }
	l.send = f.send
	l.closed = func(error) *fault.Fault { return whenClosed }
	if whenClosed == errPairClosed {
		l.silence = func() (hint, stderr string) { return f.hint(), "" }
	}
	return l, nil
}

// A foreign transport reports nothing, so whatever is handed to it may have run.
type foreign struct {
	mu       sync.Mutex
	answered bool
	closed   bool
	sends    sync.WaitGroup // added to under mu, while not closed
}

func (f *foreign) send(ctx context.Context, x *exchange, next mcp.MethodHandler, req mcp.Request) (mcp.Result, error) {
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
		res, err = next(ctx, x.method, req)
	})
	f.mu.Unlock()
	if !closes(ctx, done) {
		return nil, ctx.Err()
	}
	f.mu.Lock()
	f.answered = f.answered || err == nil
	f.mu.Unlock()

	var rpcErr *jsonrpc.Error
	switch {
	case err == nil, errors.Is(err, mcp.ErrConnectionClosed):
	case errors.As(err, &rpcErr) && rpcErr.Code != errRejected.Code:
		x.fail(&fault.Fault{Kind: fault.Answered, Err: rpcErr})
	case rpcErr != nil:
		x.fail(&fault.Fault{Kind: fault.Dropped, Err: withoutURL(err)})
	case errors.Is(err, mcp.ErrSessionMissing), errors.Is(err, io.ErrClosedPipe), errors.Is(err, io.EOF), errors.Is(err, syscall.EPIPE):
		err = mcp.ErrConnectionClosed // the SDK is about to close; its error may hold the session ID
	}
	return res, err
}

func (f *foreign) hint() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answered {
		return ""
	}
	return "perhaps " + hintEndNotTaken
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
