package httpx

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Node and uvicorn drop an idle connection at 5s. A POST that crosses that moment
// has an unknown fate, so we let go first.
const idleConnTimeout = 4 * time.Second

// Origins holds a manager's network connections. All its sessions with one origin
// share them. The zero value is ready to use.
type Origins struct {
	mu       sync.Mutex
	byOrigin map[originKey]*origin
}

type originKey struct {
	scheme, host string
	dialTimeout  time.Duration

	// A user's connections are named by their transport if it is net/http's. Any
	// other may not be comparable, so its client stands for it.
	supplied *http.Transport
	wrapped  *http.Client
}

// An origin has the connections to one scheme, host and port. Those that it dials
// itself can all be closed, busy or not.
type origin struct {
	originKey
	owner     *Origins
	clients   int                            // guarded by the owner's mu
	transport atomic.Pointer[http.Transport] // nil if the user's is not net/http's
	streams   streams
	warming   warmUps
	ctx       context.Context // ends the dials, which net/http detaches from their requests
	cancel    context.CancelFunc

	mu    sync.Mutex
	conns map[*pooledConn]struct{} // nil once closed
}

func (all *Origins) acquire(cfg Config) *origin {
	key := originKey{scheme: cfg.URL.Scheme, host: cfg.URL.Host, dialTimeout: max(cfg.ConnectTimeout, 0)}
	if cfg.Client != nil && cfg.Client.Transport != nil {
		key.dialTimeout = 0
		key.supplied, _ = cfg.Client.Transport.(*http.Transport)
		if key.supplied == nil {
			key.wrapped = cfg.Client
		}
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	o := all.byOrigin[key]
	if o == nil {
		o = &origin{originKey: key, owner: all, conns: map[*pooledConn]struct{}{}}
		o.streams.open, o.streams.used = map[*Reply]struct{}{}, make(chan struct{}, 1)
		o.ctx, o.cancel = context.WithCancel(context.Background())
		if key.supplied != nil {
			o.transport.Store(key.supplied)
		} else {
			o.transport.Store(o.newTransport())
		}
		if all.byOrigin == nil {
			all.byOrigin = map[originKey]*origin{}
		}
		all.byOrigin[key] = o
	}
	o.clients++
	return o
}

// release closes the connections when its last client has gone.
func (o *origin) release(ctx context.Context) {
	o.owner.mu.Lock()
	o.clients--
	last := o.clients == 0
	if last {
		delete(o.owner.byOrigin, o.originKey)
	}
	o.owner.mu.Unlock()
	if !last {
		return
	}
	o.cancel()
	if t := o.transport.Load(); t != o.supplied {
		t.CloseIdleConnections()
	}
	o.mu.Lock()
	conns := o.conns
	o.conns = nil
	o.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
	o.streams.awaitWatcher(ctx)
}

// newTransport returns a transport that has no connections yet. It returns nil if
// the user's cannot be copied.
func (o *origin) newTransport() *http.Transport {
	switch {
	case o.wrapped != nil:
		return nil
	case o.supplied != nil:
		return copyOf(o.supplied)
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         o.dial,
		TLSHandshakeTimeout: o.dialTimeout,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     idleConnTimeout,
	}
}

// copyOf returns nil if a copy would get around the user's limit on connections, or
// would share them, as it does once golang.org/x/net/http2 has configured them.
func copyOf(supplied *http.Transport) *http.Transport {
	t := supplied.Clone()
	if t.MaxConnsPerHost > 0 || len(t.TLSNextProto) > 0 {
		return nil
	}
	// Clone copies the offer of HTTP/2, but not always the ability to speak it.
	t.ForceAttemptHTTP2 = t.TLSClientConfig != nil && slices.Contains(t.TLSClientConfig.NextProtos, "h2")
	t.IdleConnTimeout = idleConnTimeout // the user cannot close these
	return t
}

// RoundTrip implements [http.RoundTripper].
func (o *origin) RoundTrip(req *http.Request) (*http.Response, error) {
	return o.transport.Load().RoundTrip(req)
}

// CloseIdleConnections is what [http.Client.CloseIdleConnections] looks for.
func (o *origin) CloseIdleConnections() { o.transport.Load().CloseIdleConnections() }

// dropConnections starts afresh with no connections, if it can, and ends every
// stream. Other requests keep their connections until they end.
func (o *origin) dropConnections() {
	if t := o.newTransport(); t != nil {
		o.transport.Swap(t).CloseIdleConnections()
	}
	o.streams.endAll()
}

func (o *origin) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.ctx, cancel)()
	dialer := net.Dialer{Timeout: o.dialTimeout}
	raw, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.conns == nil {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	conn := &pooledConn{Conn: raw, origin: o}
	o.conns[conn] = struct{}{}
	return conn, nil
}

type pooledConn struct {
	net.Conn
	origin *origin
}

func (c *pooledConn) NetConn() net.Conn { return c.Conn }

func (c *pooledConn) Close() error {
	c.origin.mu.Lock()
	delete(c.origin.conns, c)
	c.origin.mu.Unlock()
	return c.Conn.Close()
}
