// Package cause works out which call made a server send a message, so that the
// message's handler can act for that call's caller and for nobody else.
//
// A message that comes in a call's own reply is that call's. On a stream that calls
// share, nothing names the call, and the rule is in [Tracker.Of].
package cause

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-suite/clientmanager/internal/wait"
)

// Patience is how long a person is given to answer a question, and so also how long a
// server may go on asking about a call that was given up.
const Patience = 10 * time.Minute

// A Call is a call that is running, on one session at a time.
type Call struct {
	header http.Header // of its caller's identity
	isTool bool
	timer  *wait.Timer // is paused while a question waits; nil if there is no such timer

	ctx context.Context
	// ended is closed only after ctx has ended the request. A question that failed any sooner
	// could make the server answer, and its answer would hide why the call ended.
	ended     chan struct{}
	questions atomic.Int32 // that may be its own, and wait for their handlers
	task      atomic.Pointer[string]
}

// NewCall returns a call that is made with ctx and header. End must be called on it.
func NewCall(ctx context.Context, header http.Header, isTool bool, timer *wait.Timer) *Call {
	return &Call{header: header, isTool: isTool, timer: timer, ctx: ctx, ended: make(chan struct{})}
}

// End records that c is over.
func (c *Call) End() { close(c.ended) }

// SetTask records the ID of the task that the server has made of c, which may be nil.
func (c *Call) SetTask(id string) {
	if c != nil {
		c.task.Store(&id)
	}
}

// AwaitsAnswer reports whether a question was waiting for its handler when c ended.
func (c *Call) AwaitsAnswer() bool { return c != nil && c.questions.Load() > 0 }

// Ask records that a question which may be c's waits for its handler, until answered is called.
func (c *Call) Ask() (answered func()) {
	if c == nil {
		return func() {}
	}
	c.questions.Add(1)
	resume := c.timer.Pause(Patience)
	return func() {
		resume()
		if c.ctx.Err() == nil {
			c.questions.Add(-1)
		}
	}
}

// A Tracker knows the calls that are running on one session.
type Tracker struct {
	// OneUser is set if all the session's calls are made for the same user.
	OneUser bool

	mu            sync.Mutex
	running       []*Call   // the oldest first
	doubtfulUntil time.Time // until then, the server may be at work on a call that has ended here
}

// Add records a call before it is sent on the session.
func (t *Tracker) Add(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = append(t.running, c)
}

// Remove records that c has left the session. givenUp says that the server may not have finished with it.
func (t *Tracker) Remove(c *Call, givenUp bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.Index(t.running, c)
	t.running = slices.Delete(t.running, i, i+1)
	if givenUp {
		t.doubtfulUntil = time.Now().Add(Patience)
	}
}

// CallOfTask returns the running call whose task has the given ID, or nil.
func (t *Tracker) CallOfTask(id string) *Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.running {
		if own := c.task.Load(); own != nil && *own == id {
			return c
		}
	}
	return nil
}

// A Cause is what is known of why a server sent a message. The zero value is nothing.
type Cause struct {
	owner    *Call   // a call of the user whom it concerns; nil if that is not certain
	suspects []*Call // the calls that may have caused it
}

// Of returns the Cause of a message that has just arrived. from is the call in whose
// reply it came, or nil if it came on a shared stream. It never guesses between users.
func (t *Tracker) Of(from *Call) Cause {
	if from != nil {
		return Cause{from, []*Call{from}}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	cause := Cause{suspects: slices.Clone(t.running)}
	if t.OneUser || len(t.running) == 1 && time.Now().After(t.doubtfulUntil) {
		for _, c := range t.running {
			if cause.owner == nil || !cause.owner.isLikelierThan(c) {
				cause.owner = c
			}
		}
	}
	return cause
}

// isLikelierThan reports whether c is more likely than other to have asked a new question.
func (c *Call) isLikelierThan(other *Call) bool {
	if c.isTool != other.isTool {
		return c.isTool
	}
	return c.questions.Load() < other.questions.Load()
}

// Header returns the headers of the call that caused the message, or nil if there may be several.
func (c Cause) Header() http.Header {
	if len(c.suspects) != 1 {
		return nil
	}
	return c.suspects[0].header
}

// Values returns ctx with the values of the caller's context, if the caller is known.
func (c Cause) Values(ctx context.Context) context.Context {
	if c.owner == nil {
		return ctx
	}
	return withValues{ctx, context.WithoutCancel(c.owner.ctx)}
}

// withValues is a context that has another's values too.
type withValues struct {
	context.Context
	values context.Context
}

func (w withValues) Value(key any) any {
	if value := w.values.Value(key); value != nil {
		return value
	}
	return w.Context.Value(key)
}

// Ask returns the context for the handler of a question. It is Values, and it ends when
// all the calls that may have asked are over. answered is called when the handler returns.
func (c Cause) Ask(ctx context.Context) (_ context.Context, answered func()) {
	if len(c.suspects) == 0 {
		return context.WithTimeout(ctx, Patience)
	}
	ctx, cancel := context.WithCancel(c.Values(ctx))
	var releases []func()
	for _, call := range c.suspects {
		releases = append(releases, call.Ask())
	}
	go func() {
		defer cancel()
		for _, call := range c.suspects {
			wait.ForClose(ctx, call.ended)
		}
	}()
	return ctx, func() {
		cancel()
		for _, release := range releases {
			release()
		}
	}
}
