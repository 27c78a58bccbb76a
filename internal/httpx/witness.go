package httpx

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

// A witness watches one request for proof that it was never written.
type witness struct {
	asked     atomic.Bool // the transport reports its steps
	gotOpen   atomic.Bool
	gotClosed atomic.Bool
	trace     httptrace.ClientTrace
}

func (w *witness) watch(ctx context.Context) context.Context {
	w.trace.GetConn = func(string) { w.asked.Store(true) }
	w.trace.GotConn = func(info httptrace.GotConnInfo) {
		// net/http learns a little late that a server has closed an idle
		// connection. A request written in that gap would have an unknown fate.
		if info.Reused && peerClosed(info.Conn) {
			_ = info.Conn.Close()
			w.gotClosed.Store(true)
		} else {
			w.gotOpen.Store(true)
		}
	}
	return httptrace.WithClientTrace(ctx, &w.trace)
}

// sawClosedConn reports that the request only got a connection that was closed.
func (w *witness) sawClosedConn() bool { return w.gotClosed.Load() && !w.gotOpen.Load() }

// sawNoConn reports that the request, which failed with err, got no connection.
func (w *witness) sawNoConn(err error) bool {
	var op *net.OpError
	return !w.gotOpen.Load() && (w.asked.Load() || errors.As(err, &op) && op.Op == "dial")
}

// streamRefused reports that an HTTP/2 server promised not to process the
// request, as proxies do routinely when they retire a connection. net/http tells
// these two cases from an unsafe reset only in its text.
func streamRefused(err error) bool {
	text := err.Error()
	return strings.Contains(text, "cannot retry err [") &&
		(strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM"))
}
