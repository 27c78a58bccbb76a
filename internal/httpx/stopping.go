package httpx

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file keeps idle streams from holding up a server that is stopping.

const (
	quietTime         = 500 * time.Millisecond // without calls, after which streams count as idle
	shortestDialPause = time.Second
	longestDialPause  = 10 * time.Second
)

// releaseStoppingServer ends idle streams when the server refuses connections.
//
// A server that stops gracefully, as with httptest.Server.Close, closes its listener
// and then waits for the open requests. A stream would hold it up for ever. So the
// server is dialed when the streams become idle, and then at growing intervals.
func (o *origin) releaseStoppingServer() {
	s := &o.streams
	var idle time.Duration
	for pause := quietTime; o.ctx.Err() == nil; {
		used := s.used
		if idle == 0 {
			used = nil // or else each call of a busy client would wake this goroutine
		}
		select {
		case <-o.ctx.Done():
			return
		case <-used:
			idle, pause = 0, quietTime
			continue
		case <-time.After(pause):
		}
		select {
		case <-s.used:
			idle, pause = 0, quietTime
			continue
		default:
		}
		if stream := o.idleStream(); stream != nil && o.refusesConnections(stream) {
			o.endAll(func(r *Reply) bool { return r.request.IsStream })
		}
		idle += pause
		pause = min(max(idle/8, shortestDialPause), longestDialPause)
	}
}

// idleStream returns a stream that has a connection, if streams are all that is open.
func (o *origin) idleStream() *Reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.open) == o.streams.open {
		for r := range o.open {
			if r.flight.conn != nil {
				return r
			}
		}
	}
	return nil
}

// refusesConnections reports whether the server of a stream has closed its listener. Every
// connection comes from the entry's own transport, whose dialer may be a tunnel or a filter.
func (o *origin) refusesConnections(stream *Reply) bool {
	target := stream.request.URL
	if proxy, err := o.proxyFor(target); proxy != nil || err != nil {
		return false
	}
	if t, ok := o.transport.(*http.Transport); ok {
		t = t.Clone()                                                     // since the transport sets its own TLSClientConfig on first use
		if t.DialTLSContext == nil && t.DialTLS == nil && t.Dial == nil { //nolint:staticcheck // users may still set them
			return o.refusesDial(t, target)
		}
	}

	// The dialer is out of reach, so it takes a request. A server that is stopping closes its idle
	// connections, or sends GOAWAY, and the transport then dials. httptest's does neither on HTTP/2.
	p := o.newProber(stream)
	defer p.close()
	if o.isMultiplexed.Load() && isLoopback(target) {
		retiring := newProbe()
		retiring.retires = true
		p.testPool(retiring)
	}
	pr := newProbe()
	p.testPool(pr)
	return wait.IsClosed(pr.done) && pr.noConn && !errors.As(pr.err, new(*net.DNSError))
}

// refusesDial opens a connection as t would, and closes it without a request.
func (o *origin) refusesDial(t *http.Transport, target *url.URL) bool {
	dial, config := t.DialContext, cmp.Or(t.TLSClientConfig, new(tls.Config)) // for its certificate, which the server may require
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	ctx, cancel := context.WithTimeout(o.ctx, longestDialPause)
	defer cancel()
	conn, err := dial(ctx, "tcp", net.JoinHostPort(target.Hostname(), portOf(target)))
	if err != nil {
		return ctx.Err() == nil && !errors.As(err, new(*net.DNSError))
	}
	if target.Scheme == "https" {
		// Servers log a connection that ends before its handshake. Nothing is sent on
		// this one, so who is at the other end does not matter.
		config.ServerName, config.InsecureSkipVerify, config.NextProtos = cmp.Or(config.ServerName, target.Hostname()), true, nil
		secure := tls.Client(conn, config)
		_ = secure.HandshakeContext(ctx)
		conn = secure
	}
	_ = conn.Close()
	return false
}

func isLoopback(u *url.URL) bool {
	return u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
}
