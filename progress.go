package clientmanager

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/serial"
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

	mu    sync.Mutex
	timer *time.Timer // the running CallTimeout, if any
	limit time.Duration
}

func (m *Manager) watchProgress(c *call, params mcp.Params) *progressWatcher {
	w := &progressWatcher{manager: m, token: rand.Text(), limit: -1, queue: serial.New(maxProgressBacklog, c.onProgress)}
	c.progress = w
	ensureMeta(params)["progressToken"] = w.token
	m.watchers.Store(w.token, w)
	return w
}

func (c *call) restartOnProgress(timer *time.Timer, limit time.Duration) {
	if w := c.progress; w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.timer, w.limit = timer, limit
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
	w.mu.Lock()
	if w.timer != nil && w.timer.Stop() {
		w.timer.Reset(w.limit)
	}
	w.mu.Unlock()
	w.queue.Push(&own)
}

// stop returns when the callback has run for the last time. The backlog is
// delivered only after a success, and within the call's limits.
func (w *progressWatcher) stop(ctx context.Context, succeeded bool) {
	w.manager.watchers.Delete(w.token)
	w.mu.Lock()
	limit := w.limit
	w.mu.Unlock()
	ctx, cancel := within(ctx, limit)
	defer cancel()
	defer context.AfterFunc(w.manager.ctx, cancel)()
	if !succeeded {
		cancel()
	}
	w.queue.Close(ctx.Done())
	w.queue.Close(nil) // the callback that is running
}
