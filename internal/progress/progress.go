// Package progress hands one call's progress notifications to its callback.
package progress

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/queue"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	// A callback may fall behind by 4096 notifications or 8 MiB. After that it
	// loses the oldest.
	maxBacklog = 8 << 20
	leastSize  = maxBacklog / 4096

	quietTime  = 25 * time.Millisecond // see AwaitStragglers
	maxLagTime = time.Second
)

// A Relay runs the callback on a goroutine of its own, so that a slow one delays
// nothing else that the server sends.
type Relay struct {
	// Token is the progress token that the call's request carries.
	Token string

	backlog  *queue.Queue[*mcp.ProgressNotificationParams]
	timer    atomic.Pointer[wait.Timer] // the call's timeout, if it has one
	arrived  chan struct{}
	complete atomic.Bool // the latest notification reached its total
}

// NewRelay returns a Relay with a new token. Stop must be called on it.
func NewRelay(callback func(*mcp.ProgressNotificationParams)) *Relay {
	return &Relay{Token: rand.Text(), backlog: queue.New(1, maxBacklog, callback), arrived: make(chan struct{}, 1)}
}

// Extend makes each notification restart timer.
func (r *Relay) Extend(timer *wait.Timer) { r.timer.Store(timer) }

// Push takes a notification that was size bytes long. It reports whether older
// ones had to be dropped.
func (r *Relay) Push(params *mcp.ProgressNotificationParams, size int) (dropped bool) {
	if timer := r.timer.Load(); timer != nil {
		timer.Restart()
	}
	complete := params.Total > 0 && params.Progress >= params.Total
	dropped = r.backlog.Push(params, max(size, leastSize))
	r.complete.Store(complete)
	wait.Signal(r.arrived)
	return dropped
}

// AwaitStragglers is for servers that send progress on another stream than the
// result, which may then overtake it. It waits until the progress is complete, or
// none has come for a moment.
func (r *Relay) AwaitStragglers(ctx context.Context) {
	for start := time.Now(); !r.complete.Load() && time.Since(start) < maxLagTime; {
		select {
		case <-r.arrived:
		case <-time.After(quietTime):
			return
		case <-ctx.Done():
			return
		}
	}
}

// Stop returns when the callback has run for the last time. The backlog is
// delivered first, as far as ctx and the call's timeout allow.
func (r *Relay) Stop(ctx context.Context) {
	limit := time.Duration(-1)
	if timer := r.timer.Load(); timer != nil {
		limit = timer.Limit()
	}
	ctx, cancel := wait.WithLimit(ctx, limit)
	defer cancel()
	r.backlog.Close(ctx.Done())
	r.backlog.Close(nil)
}
