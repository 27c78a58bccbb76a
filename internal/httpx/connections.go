package httpx

import (
	"io"
	"maps"
	"net"
	"net/http/httptrace"
	"reflect"
	"sync/atomic"
	"time"
)

// This file keeps the record of an origin's connections, from the requests that use them.
// That works through any transport that reports to httptrace, wrapped or not.

// maxRemembered bounds the records of connections that no request is using. Nothing says
// when a user's transport has closed one.
const maxRemembered = 4096

// A moment orders the events of one origin, which a clock could not do exactly.
type moment = uint64

// A connection is what is known of one network connection.
type connection struct {
	born  moment
	heard atomic.Uint64 // the moment at which it last brought something

	// The origin's mu guards the rest.
	users     int
	isRetired bool // it speaks HTTP/2, and takes no new requests
	isDead    bool // there is proof
}

// A flight is one request's use of a connection. The origin's mu guards it.
type flight struct {
	conn     *connection // nil until the request has one
	sent     moment
	sentAt   time.Time
	isReused bool
	hasReply bool
	isJudged bool // it has been taken as a sign

	// A stream is in doubt because of the silence of a request that was sent at that moment.
	doubtedBecause moment
	doubtedAt      time.Time
	nextReading    time.Time
}

// isSilent reports whether the request went to a reused connection, which has brought nothing since.
func (f *flight) isSilent() bool { return f.isReused && !f.hasReply && f.conn.heard.Load() < f.sent }

// keyOf names a connection without keeping it in memory, or returns zero. A key may come up
// again after its connection has gone, but then for one that is not marked as reused.
func keyOf(conn net.Conn) uintptr {
	if v := reflect.ValueOf(conn); v.Kind() == reflect.Pointer {
		return v.Pointer()
	}
	if v := reflect.ValueOf(conn.LocalAddr()); v.Kind() == reflect.Pointer {
		return v.Pointer()
	}
	return 0
}

func (o *origin) now() moment { return o.moments.Add(1) }

// board records that a request is about to be written to a connection. It reports false if
// the request must not use it.
func (o *origin) board(f *flight, info httptrace.GotConnInfo) (mayUse bool) {
	now, key, isMultiplexed := time.Now(), keyOf(info.Conn), o.isMultiplexed.Load()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.leaveLocked(f)
	conn := o.connections[key]
	if conn == nil || !info.Reused || key == 0 {
		if o.added++; o.added > maxRemembered {
			maps.DeleteFunc(o.connections, func(_ uintptr, c *connection) bool { return c.users == 0 })
			o.added = 0
		}
		conn = &connection{born: o.now()}
		o.connections[key] = conn
	}
	if o.idle = max(o.idle-1, 0); !info.Reused {
		o.idle = 0
	}
	// An HTTP/1 connection that was idle during a move is closed when its turn comes.
	if conn.isDead || info.WasIdle && !isMultiplexed && !now.Add(-info.IdleTime).After(o.movedAt) {
		return false
	}
	conn.users++
	*f = flight{conn: conn, sent: o.now(), sentAt: now, isReused: info.Reused}
	if info.Reused {
		o.examineAtLocked(now.Add(overdueTime))
	}
	return true
}

func (o *origin) leaveLocked(f *flight) {
	if f.conn != nil {
		f.conn.users--
	}
	*f = flight{}
}

// markRetired records that the connection of f takes no request after it.
func (o *origin) markRetired(f *flight) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f.conn.isRetired = true
	o.examineAtLocked(time.Now()) // its streams are now in doubt
}

// putIdle is told that an HTTP/1 connection has gone back to the pool, unless err is set.
func (o *origin) putIdle(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.idle++
	}
}

// hasSurvivorLocked reports whether any connection from before a moment has brought something since.
func (o *origin) hasSurvivorLocked(of moment) bool {
	for _, conn := range o.connections {
		if conn.born < of && of < conn.heard.Load() {
			return true
		}
	}
	return false
}

// A heardBody records that its connection is alive whenever it brings something.
type heardBody struct {
	io.ReadCloser
	origin *origin
	conn   *connection
}

func (b *heardBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.conn.heard.Store(b.origin.now())
	}
	return n, err
}

// socketOf returns the connection under any layers such as TLS, whose Close may wait for the peer.
func socketOf(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}
