package listing

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// A TaskListing finds out which tools can be called as tasks. All of a session's calls share it.
type TaskListing struct {
	Started time.Time
	Done    chan struct{}

	// These are set before Done is closed.
	byTool  map[string]task.Support
	err     error
	pacer   wait.Pacer
	retryAt time.Time
}

// Support returns what the listing says of a tool, which is nothing until it is done.
func (l *TaskListing) Support(tool string) task.Support {
	if !wait.IsClosed(l.Done) {
		return ""
	}
	return l.byTool[tool]
}

// TaskListings keeps a session's latest TaskListing. The zero value has none.
type TaskListings struct {
	mu     sync.Mutex
	latest *TaskListing
}

// Latest returns the latest listing. If there is none, or it has failed a while ago, it has
// start run a new one in the background. list must hand onPage the JSON of each page of tools.
func (all *TaskListings) Latest(start func(func()), list func(onPage func(json.RawMessage)) error) *TaskListing {
	all.mu.Lock()
	defer all.mu.Unlock()
	last := all.latest
	if last != nil && (!wait.IsClosed(last.Done) || last.err == nil || time.Now().Before(last.retryAt)) {
		return last
	}
	l := &TaskListing{Started: time.Now(), Done: make(chan struct{}), byTool: map[string]task.Support{}}
	if last != nil {
		l.pacer = last.pacer
		if errors.Is(last.err, context.DeadlineExceeded) {
			l.Started = last.Started // calls have waited for it long enough
		}
	}
	all.latest = l
	start(func() {
		defer close(l.Done)
		if l.err = list(func(page json.RawMessage) { task.ReadSupport(page, l.byTool) }); l.err != nil {
			l.retryAt = time.Now().Add(l.pacer.Next(fault.Of(l.err).RetryAfter))
		}
	})
	return l
}

// Forget makes Latest list the tools again.
func (all *TaskListings) Forget() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.latest = nil
}
