package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file passes a request on to another replica, and takes in one that was passed on.

// passingHeader marks a request that was passed on. It holds the two ends of the caller's
// connection, sealed.
const passingHeader = "Clientmanager-Passed-On"

var errSent = errors.New("the request has been sent")

// newTransport returns one that uses no proxy from the environment, and changes no reply.
func newTransport() *http.Transport {
	return &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSHandshakeTimeout:   3 * time.Second,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       5 * time.Second, // so that few lead to a machine that has died in silence
		MaxIdleConnsPerHost:   64,
		DisableCompression:    true,
	}
}

// passOn has the replica at owner serve req. If that cannot be reached and has got nothing that
// it could act on, refuse writes the reply.
func (r *Router) passOn(w http.ResponseWriter, req *http.Request, owner string, refuse func(http.ResponseWriter)) {
	trip := &trip{transport: r.transport, ctx: req.Context()}
	proxy := httputil.ReverseProxy{
		Transport: trip, FlushInterval: -1, BufferPool: buffers{},
		Rewrite: func(p *httputil.ProxyRequest) { r.rewrite(p, owner) },
		ModifyResponse: func(resp *http.Response) error {
			for name := range resp.Header { // or middleware around both routers would add it twice
				w.Header().Del(name)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch ctx := req.Context(); {
			case ctx.Err() != nil:
				w.WriteHeader(http.StatusServiceUnavailable)
			case trip.isSent.Load():
				slog.WarnContext(ctx, "a replica did not answer a request that was passed on", "replica", owner, "error", err)
				w.WriteHeader(http.StatusBadGateway)
			default:
				slog.InfoContext(ctx, "a request belongs to a replica that cannot be reached", "replica", owner, "error", err)
				refuse(w)
			}
		},
	}
	defer func() {
		if r.streams.Err() != nil {
			r.transport.CloseIdleConnections()
			if isStream(req) {
				_ = recover() // the proxy aborts a reply that is cut, but this one has just ended
			}
		}
	}()
	proxy.ServeHTTP(w, req)
}

// rewrite aims a request at owner, and undoes what the proxy has changed in it.
func (r *Router) rewrite(p *httputil.ProxyRequest, owner string) {
	target := *p.In.URL
	if original, err := url.ParseRequestURI(p.In.RequestURI); err == nil { // from before any http.StripPrefix
		target = *original
	}
	target.Scheme, target.Host, _ = strings.Cut(owner, "://")
	p.Out.URL = &target
	for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := p.In.Header[name]; values != nil {
			p.Out.Header[name] = values
		}
	}
	local, _ := p.In.Context().Value(http.LocalAddrContextKey).(net.Addr)
	p.Out.Header.Set(passingHeader, r.sealer.seal(forPassing, fmt.Sprint(local)+"\n"+p.In.RemoteAddr))
}

// restore returns a copy of req with ctx. If req was passed on, the copy has the addresses of the
// caller's own connection, on which the SDK's check of the Host header depends.
func (r *Router) restore(ctx context.Context, req *http.Request) (_ *http.Request, wasPassedOn bool) {
	ends, wasPassedOn := r.sealer.open(forPassing, req.Header.Get(passingHeader))
	if !wasPassedOn {
		return req.WithContext(ctx), false
	}
	local, remote, _ := strings.Cut(ends, "\n")
	address, _ := netip.ParseAddrPort(local) // one that is no IP address is no loopback address either
	req = req.Clone(context.WithValue(ctx, http.LocalAddrContextKey, net.TCPAddrFromAddrPort(address)))
	req.RemoteAddr = remote
	req.Header.Del(passingHeader)
	req.Header.Del("Expect")
	return req, true
}

// A trip sends one request, and records whether the other replica may have acted on it.
//
// A replica that is stopping closes connections on which a request is just arriving. So the body
// waits until the replica asks for it. Until then nothing can have run, and net/http may take
// another connection if a pooled one turns out to be closed.
type trip struct {
	transport *http.Transport
	ctx       context.Context // without the proxy's trace, which would pass "100 Continue" back to the caller
	body      io.Reader
	isSent    atomic.Bool
}

func (t *trip) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body == nil {
		return t.transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(t.ctx, &httptrace.ClientTrace{
			GetConn: func(string) { t.isSent.Store(false) },
			GotConn: func(httptrace.GotConnInfo) { t.isSent.Store(true) },
		})))
	}
	req = req.WithContext(t.ctx) // its headers are the proxy's own copy
	t.body, req.Body = req.Body, io.NopCloser(t)
	req.Header.Set("Expect", "100-continue")
	if req.ContentLength < 0 {
		req.TransferEncoding = []string{"chunked"} // or net/http reads ahead
	}
	if _, isSet := req.Header["Idempotency-Key"]; !isSet {
		req.Header["Idempotency-Key"] = nil // which is not sent, and lets net/http call GetBody
	}
	req.GetBody = func() (io.ReadCloser, error) {
		if t.isSent.Load() {
			return nil, errSent
		}
		return io.NopCloser(t), nil
	}
	return t.transport.RoundTrip(req)
}

func (t *trip) Read(p []byte) (int, error) {
	t.isSent.Store(true)
	return t.body.Read(p)
}

// buffers saves the proxy 32 KiB for each request.
type buffers struct{}

const bufferSize = 8 << 10

var spareBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func (buffers) Get() []byte    { return spareBuffers.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(buf []byte) { spareBuffers.Put((*[bufferSize]byte)(buf)) }
