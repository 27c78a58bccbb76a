package httpx

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// Origins holds a manager's network connections. All its sessions with one origin
// share them. The zero value is ready to use.
type Origins struct {
	mu       sync.Mutex
	byOrigin map[originKey]*origin
}

type originKey struct {
	scheme, host string
	dialTimeout  time.Duration
}

// An origin has the connections to one scheme, host and port. They can all be closed,
// busy or not.
type origin struct {
	owner     *Origins
	key       originKey
	clients   int // guarded by the owner's mu
	transport atomic.Pointer[http.Transport]
	streams   atomic.Int32
	warming   warmUps
	ctx       context.Context // ends the dials, which net/http detaches from their requests
	cancel    context.CancelFunc

	mu    sync.Mutex
	conns map[*pooledConn]struct{} // nil once closed
}

func (all *Origins) acquire(u *url.URL, dialTimeout time.Duration) *origin {
	key := originKey{u.Scheme, u.Host, max(dialTimeout, 0)}
	all.mu.Lock()
	defer all.mu.Unlock()
	o := all.byOrigin[key]
	if o == nil {
		o = &origin{owner: all, key: key, conns: map[*pooledConn]struct{}{}}
		o.ctx, o.cancel = context.WithCancel(context.Background())
		o.transport.Store(o.newTransport())
		if all.byOrigin == nil {
			all.byOrigin = map[originKey]*origin{}
		}
		all.byOrigin[key] = o
	}
	o.clients++
	return o
}

// release closes the connections when its last client has gone.
func (o *origin) release() {
	o.owner.mu.Lock()
	o.clients--
	last := o.clients == 0
	if last {
		delete(o.owner.byOrigin, o.key)
	}
	o.owner.mu.Unlock()
	if !last {
		return
	}
	o.cancel()
	o.transport.Load().CloseIdleConnections()
	o.mu.Lock()
	conns := o.conns
	o.conns = nil
	o.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
}

func (o *origin) newTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         o.dial,
		TLSHandshakeTimeout: o.key.dialTimeout,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		MaxIdleConnsPerHost: 1024,
		// Node and uvicorn drop an idle connection at 5s. A POST that crosses
		// that moment has an unknown fate, so we let go first.
		IdleConnTimeout: 4 * time.Second,
	}
}

// RoundTrip implements [http.RoundTripper].
func (o *origin) RoundTrip(req *http.Request) (*http.Response, error) {
	return o.transport.Load().RoundTrip(req)
}

// renew starts afresh with no connections. The old ones close when they are idle.
func (o *origin) renew() { o.transport.Swap(o.newTransport()).CloseIdleConnections() }

func (o *origin) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.ctx, cancel)()
	dialer := net.Dialer{Timeout: o.key.dialTimeout}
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
