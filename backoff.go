package clientmanager

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

const (
	failuresUntilDown = 3
	firstPause        = 125 * time.Millisecond // jitter takes up to a fifth off
)

// A backoff counts a server's failures in a row, and spaces the attempts on it.
// The zero value is a healthy server.
type backoff struct {
	failures int
	cause    *fault.Fault // the latest
	until    time.Time    // calls fail at once before then
	hung     bool         // the last attempt timed out, so only one caller waits for the next
}

func (b *backoff) down() bool { return b.failures >= failuresUntilDown }

func (b *backoff) fail(cause *fault.Fault, timedOut bool, limit time.Duration) {
	if b.down() && time.Now().Before(b.until) {
		return // concurrent calls met the same outage
	}
	b.failures++
	b.cause = cause
	if timedOut {
		b.failures = max(b.failures, failuresUntilDown)
	}
	if b.hung = timedOut && limit >= 0; b.down() && limit >= 0 {
		pause := min(firstPause<<min(b.failures-failuresUntilDown, 30), limit)
		b.until = time.Now().Add(pause - rand.N(pause/5+1))
	}
}

// refusal returns why a call must fail at once, or nil if it may go ahead.
func (b *backoff) refusal(connecting bool) *fault.Fault {
	if !b.down() {
		return nil
	}
	left := time.Until(b.until)
	if left <= 0 && (!connecting || !b.hung) {
		return nil
	}
	return &fault.Fault{
		NotRun: true, Status: b.cause.Status, Stderr: b.cause.Stderr,
		RetryAfter: max(left, b.cause.RetryAfter), Err: downError{b.cause.Err},
	}
}

// A downError is formatted only if someone reads it: refusals must be cheap.
type downError struct{ cause error }

func (e downError) Error() string { return fmt.Sprint("the server is down: ", e.cause) }
func (e downError) Unwrap() error { return e.cause }

const (
	firstReopenPause = 100 * time.Millisecond
	maxReopenPause   = 5 * time.Second
	healthyStream    = time.Second // one that lasted this long was working, whatever ended it
)

// reopening spaces the attempts to keep a stream open.
type reopening struct {
	last  time.Time
	pause time.Duration
}

func (r *reopening) opened() { r.last = time.Now() }

func (r *reopening) next() time.Duration {
	if time.Since(r.last) >= healthyStream {
		r.pause = 0
	}
	r.pause = min(max(2*r.pause, firstReopenPause), maxReopenPause)
	return r.pause
}
