package httpx

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	// streamBudget is how many streams an origin keeps open that nothing is known to need.
	streamBudget = 24

	quietTime         = 500 * time.Millisecond // without calls, after which streams count as idle
	shortestDialPause = time.Second
	longestDialPause  = 10 * time.Second
)

var errNoRoomForStream = fault.New(fault.Dropped, "streams already take half of the transport's MaxConnsPerHost").WithNotRun(true)

// streams holds the requests to an origin whose replies stay open, such as a session's
// standing stream. Their owners open them again, however they end.
type streams struct {
	otherRequests atomic.Int32  // that are under way
	used          chan struct{} // signals that the server has replied to something
	multiplexed   atomic.Bool   // the server speaks HTTP/2, so a stream takes no connection
	direct        atomic.Bool   // a stream has had a TCP connection to the URL's own port

	mu       sync.Mutex
	open     map[*Reply]struct{} // or opening
	budgeted int
	watching chan struct{} // closed when letGoOfAStoppingServer has returned; nil until it starts
}

// maxStreams leaves half of a user's limit on connections to calls.
func (o *origin) maxStreams() int {
	if o.supplied == nil || o.supplied.MaxConnsPerHost <= 0 || o.streams.multiplexed.Load() {
		return math.MaxInt32
	}
	return o.supplied.MaxConnsPerHost / 2
}

// ReserveStream takes a place in the origin's budget for streams, if one is free.
func (c *Client) ReserveStream() bool {
	s := &c.origin.streams
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budgeted >= min(streamBudget, (c.origin.maxStreams()+1)/2) { // the rest is for those that are needed
		return false
	}
	s.budgeted++
	return true
}

// UnreserveStream gives back a place from [Client.ReserveStream].
func (c *Client) UnreserveStream() {
	s := &c.origin.streams
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budgeted--
}

// begin counts a request that is about to be sent. If it succeeds, end must follow.
func (o *origin) begin(r *Reply) error {
	s := &o.streams
	if !r.request.IsStream {
		s.otherRequests.Add(1)
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= o.maxStreams() {
		return errNoRoomForStream
	}
	s.open[r] = struct{}{}
	target := r.request.URL
	r.ctx = httptrace.WithClientTrace(r.ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		peer, isTCP := info.Conn.RemoteAddr().(*net.TCPAddr)
		s.direct.Store(isTCP && strconv.Itoa(peer.Port) == portOf(target))
		wait.Signal(s.used)
	}})
	if s.watching == nil && o.ctx.Err() == nil {
		s.watching = make(chan struct{})
		go o.letGoOfAStoppingServer(target)
	}
	return nil
}

func (o *origin) end(r *Reply) {
	s := &o.streams
	if r.request.IsStream {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, r)
		return
	}
	if r.Response != nil {
		wait.Signal(s.used)
	}
	s.otherRequests.Add(-1)
}

func (s *streams) endAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream := range s.open {
		stream.cancel()
	}
}

func (s *streams) areIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open) > 0 && s.otherRequests.Load() == 0
}

// awaitWatcher is for an origin whose context has ended.
func (s *streams) awaitWatcher(ctx context.Context) {
	s.mu.Lock()
	watching := s.watching
	s.mu.Unlock()
	if watching != nil {
		wait.ForClose(ctx, watching)
	}
}

// letGoOfAStoppingServer ends idle streams when the server refuses connections.
//
// A server that stops gracefully, as with httptest.Server.Close, closes its listener
// and then waits for the open requests. A stream would hold it up for ever. So the
// server is dialed when the streams become idle, and then at growing intervals.
func (o *origin) letGoOfAStoppingServer(target *url.URL) {
	s := &o.streams
	defer close(s.watching)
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
		if s.areIdle() && o.refusesConnections(target) {
			s.endAll()
		}
		idle += pause
		pause = min(max(idle/8, shortestDialPause), longestDialPause)
	}
}

// refusesConnections opens a connection and closes it without a request. It reports
// false if it cannot tell, as behind a proxy.
func (o *origin) refusesConnections(target *url.URL) bool {
	dial, config := new(net.Dialer).DialContext, new(tls.Config)
	t := o.transport.Load()
	if t != nil && t.TLSClientConfig != nil {
		config = t.TLSClientConfig.Clone() // for its certificate, which the server may require
	}
	switch {
	case t != nil && t.DialContext != nil && !usesProxy(t, target):
		dial = t.DialContext
	case !o.streams.direct.Load():
		return false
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

func usesProxy(t *http.Transport, target *url.URL) bool {
	if t.Proxy == nil {
		return false
	}
	proxy, err := t.Proxy(&http.Request{URL: target, Header: http.Header{}})
	return proxy != nil || err != nil
}
