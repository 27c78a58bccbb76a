package clientmanager

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// A link is an open transport, as a connect function returns it. It reports
// facts: about each request to that request's exchange, and its own end by end.
type link struct {
	// connection returns the connection for a handshake.
	connection func() mcp.Connection
	// close releases all that the link holds. It may be called more than once.
	close func()

	// These are optional.
	send          func(context.Context, *exchange, mcp.MethodHandler, mcp.Request) (mcp.Result, error) // wraps the SDK's sending
	cancellations *cancellations
	silence       func() (hint, stderr string) // what is known about a server that does not answer
	heard         func() uint64                // bytes received so far, for a probe
	whenClosed    *fault.Fault                 // why the SDK closes the session, if not at a user's word

	over    context.Context // ends when no new call should use the link
	setOver context.CancelCauseFunc
}

// open calls the connect function of the entry's transport. A link returned
// with an error is only good for closing.
func (t *target) open(ctx context.Context, log *slog.Logger) (*link, error) {
	switch t.entry.Transport {
	case TransportStdio:
		return connectStdio(t, log)
	case TransportHTTP:
		return connectHTTP(ctx, t, log)
	case TransportSSE:
		return connectSSE(ctx, t)
	case TransportInMemory:
		return connectInMemory(ctx, t)
	}
	return connectDial(ctx, t, t.entry.Dial)
}

func newLink(release func()) *link {
	l := &link{close: sync.OnceFunc(release)}
	l.over, l.setOver = context.WithCancelCause(context.Background())
	return l
}

// Connect implements [mcp.Transport].
func (l *link) Connect(context.Context) (mcp.Connection, error) { return l.connection(), nil }

// request has the SDK make a request, and returns the real cause if that fails.
func (l *link) request(ctx context.Context, x *exchange, sdk mcp.MethodHandler, req mcp.Request) (res mcp.Result, err error) {
	if l.send != nil {
		res, err = l.send(ctx, x, sdk, req)
	} else {
		res, err = sdk(ctx, x.method, req)
	}
	if l.cancellations != nil {
		l.cancellations.note(ctx, x.method, err)
	}
	if res, err = x.result(res, err); err != nil {
		return nil, x.explain(ctx, l, err)
	}
	return res, nil
}

// end records why the link is over. Requests already sent may still be answered.
func (l *link) end(f *fault.Fault) { l.setOver(f) }

// ended returns the first fault given to end, or nil.
func (l *link) ended() *fault.Fault {
	if l.over.Err() == nil {
		return nil
	}
	return fault.From(context.Cause(l.over), fault.Lost)
}

// sessionClosed ends the link because the SDK has closed the session on it.
func (l *link) sessionClosed() { l.end(cmp.Or(l.whenClosed, errClosedByUser)) }

// explainSilence adds what the link knows to a timeout. l may be nil.
func (l *link) explainSilence(f *fault.Fault) *fault.Fault {
	if l == nil || l.silence == nil {
		return f
	}
	explained := *f
	hint, stderr := l.silence()
	if explained.Stderr = stderr; hint != "" {
		explained.Err = fmt.Errorf("%w: %s", f.Err, hint)
	}
	return &explained
}
