package clientmanager

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/serial"
	"github.com/mcp-suite/clientmanager/internal/timeout"
)

// maxProgressBacklog is how far a callback may fall behind before the oldest
// notifications are dropped.
const maxProgressBacklog = 4096

// A progressWatcher runs one call's progress callback. It does so aside, since
// the SDK handles a session's notifications one at a time.
type progressWatcher struct {
	manager *Manager
	token   string
	queue   *serial.Queue[*mcp.ProgressNotificationParams]
	timer   atomic.Pointer[timeout.Timer] // the latest CallTimeout, if any
}

func (m *Manager) watchProgress(c *call, params mcp.Params) *progressWatcher {
	w := &progressWatcher{manager: m, token: rand.Text(), queue: serial.New(maxProgressBacklog, c.onProgress)}
	c.progress = w
	ensureMeta(params)["progressToken"] = w.token
	m.watchers.Store(w.token, w)
	return w
}

func (c *call) restartOnProgress(timer *timeout.Timer) {
	if c.progress != nil {
		c.progress.timer.Store(timer)
	}
}

// routeProgress hands a notification to the call that asked for it, if any.
func (m *Manager) routeProgress(params *mcp.ProgressNotificationParams) {
	token, _ := params.ProgressToken.(string)
	found, ok := m.watchers.Load(token)
	if !ok {
		return
	}
	w, own := found.(*progressWatcher), *params
	if timer := w.timer.Load(); timer != nil {
		timer.Restart()
	}
	w.queue.Push(&own)
}

// stop returns when the callback has run for the last time. The backlog is
// delivered only after a success, and within the call's limits.
func (w *progressWatcher) stop(ctx context.Context, succeeded bool) {
	w.manager.watchers.Delete(w.token)
	limit := time.Duration(-1)
	if timer := w.timer.Load(); timer != nil {
		limit = timer.Limit()
	}
	ctx, cancel := within(ctx, limit)
	defer cancel()
	defer context.AfterFunc(w.manager.ctx, cancel)()
	if !succeeded {
		cancel()
	}
	w.queue.Close(ctx.Done())
	w.queue.Close(nil) // the callback that is running
}
