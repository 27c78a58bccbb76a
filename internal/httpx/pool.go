package httpx

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// A pool is an HTTP transport whose connections can all be closed, busy or not.
type pool struct {
	transport *http.Transport
	dialer    net.Dialer
	ctx       context.Context // ends the dials, which net/http detaches from their requests

	mu    sync.Mutex
	conns map[*pooledConn]struct{} // nil once closed
}

func newPool(ctx context.Context, dialTimeout time.Duration) *pool {
	p := &pool{ctx: ctx, dialer: net.Dialer{Timeout: max(dialTimeout, 0)}, conns: map[*pooledConn]struct{}{}}
	p.transport = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         p.dial,
		TLSHandshakeTimeout: p.dialer.Timeout,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		MaxIdleConnsPerHost: 1024,
		// Node and uvicorn drop an idle connection at 5s. A POST that crosses
		// that moment has an unknown fate, so we let go first.
		IdleConnTimeout: 4 * time.Second,
	}
	return p
}

func (p *pool) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	raw, err := p.dialer.DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	conn := &pooledConn{Conn: raw, pool: p}
	p.conns[conn] = struct{}{}
	return conn, nil
}

func (p *pool) close() {
	p.transport.CloseIdleConnections()
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
}

type pooledConn struct {
	net.Conn
	pool *pool
}

func (c *pooledConn) NetConn() net.Conn { return c.Conn }

func (c *pooledConn) Close() error {
	c.pool.mu.Lock()
	delete(c.pool.conns, c)
	c.pool.mu.Unlock()
	return c.Conn.Close()
}
