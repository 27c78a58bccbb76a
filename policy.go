package clientmanager

import (
	"cmp"
	"context"
	"time"

	"github.com/mcp-suite/clientmanager/internal/timeout"
)

// Policy holds the timeouts and limits for a server. Zero means the default,
// and a negative value turns the timeout or limit off.
type Policy struct {
	// ConnectTimeout bounds one attempt to connect. The default is 60s, because
	// a first run of npx downloads its package.
	ConnectTimeout time.Duration
	// CallTimeout bounds a whole call, waiting included. By default the
	// context's deadline does, or 60s if it has none.
	CallTimeout time.Duration
	// StopTimeout bounds each step of stopping a server. For a child they are:
	// close stdin, SIGTERM, SIGKILL. The default is 2s.
	StopTimeout time.Duration
	// IdleTimeout disconnects a server that is not used. It is off by default,
	// because some servers grant one session in their whole life.
	IdleTimeout time.Duration
	// MaxBackoff is the longest pause between attempts on a server that is
	// down. The default is 5s; if negative, every call makes an attempt.
	MaxBackoff time.Duration
	// MaxInFlight makes further calls queue until their deadline. It is off by default.
	MaxInFlight int
	// MaxMessageBytes bounds a message from a server over stdio, HTTP or SSE.
	// The default is 64 MiB.
	MaxMessageBytes int
}

const defaultCallTimeout = time.Minute

var defaultPolicy = Policy{
	ConnectTimeout:  time.Minute,
	StopTimeout:     2 * time.Second,
	MaxBackoff:      5 * time.Second,
	MaxMessageBytes: 64 << 20,
}

// over returns p with its zero fields taken from base.
func (p Policy) over(base Policy) Policy {
	return Policy{
		ConnectTimeout:  cmp.Or(p.ConnectTimeout, base.ConnectTimeout),
		CallTimeout:     cmp.Or(p.CallTimeout, base.CallTimeout),
		StopTimeout:     cmp.Or(p.StopTimeout, base.StopTimeout),
		IdleTimeout:     cmp.Or(p.IdleTimeout, base.IdleTimeout),
		MaxBackoff:      cmp.Or(p.MaxBackoff, base.MaxBackoff),
		MaxInFlight:     cmp.Or(p.MaxInFlight, base.MaxInFlight),
		MaxMessageBytes: cmp.Or(p.MaxMessageBytes, base.MaxMessageBytes),
	}
}

// timesCall reports whether a call under ctx has a CallTimeout.
func (p Policy) timesCall(ctx context.Context) bool {
	_, hasDeadline := ctx.Deadline()
	return p.CallTimeout > 0 || p.CallTimeout == 0 && !hasDeadline
}

// newTimeouts returns the queue for the calls that timesCall picks.
func (p Policy) newTimeouts() *timeout.Queue {
	limit := cmp.Or(p.CallTimeout, defaultCallTimeout)
	return timeout.New(limit, timeoutError{"CallTimeout", limit})
}

// A timeoutError names the Policy field that ran out.
type timeoutError struct {
	field string
	limit time.Duration
}

func (e timeoutError) Error() string {
	return e.field + " of " + e.limit.String() + ": " + context.DeadlineExceeded.Error()
}

func (timeoutError) Unwrap() error { return context.DeadlineExceeded }
