package clientmanager

import (
	"context"
	"sync/atomic"
)

const methodCancelled = "notifications/cancelled"

// cancellations counts the notifications/cancelled that a link still owes. The
// SDK sends them in the background, and drops them once it is closing. A child
// learns as much from its stdin, but an HTTP server would run the calls on.
type cancellations struct {
	owed atomic.Int64
	paid chan struct{} // owed has gone down
}

func newCancellations() *cancellations { return &cancellations{paid: make(chan struct{}, 1)} }

// note is told how the SDK ended a request. It sends a cancellation exactly when
// it returns the context's bare error, but may not get to for a handshake.
func (c *cancellations) note(ctx context.Context, method string, err error) {
	if err != nil && err == ctx.Err() && method != methodInitialize && method != methodDiscover { //nolint:errorlint // see above
		c.owed.Add(1)
	}
}

// sent is told of each message that has been posted, successfully or not.
func (c *cancellations) sent(method string) {
	if method != methodCancelled {
		return
	}
	c.owed.Add(-1)
	select {
	case c.paid <- struct{}{}:
	default:
	}
}

// flush waits until none is owed, l is over, or ctx ends.
func (c *cancellations) flush(ctx context.Context, l *link) {
	for c.owed.Load() > 0 {
		select {
		case <-c.paid:
		case <-l.over.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
