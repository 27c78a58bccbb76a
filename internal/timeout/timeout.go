// Package timeout cancels calls that outlast a limit, with one runtime timer for
// all of them. Starting a timer for each would wake a thread for each.
package timeout

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A Queue times calls against one limit, so they run out in the order they began.
type Queue struct {
	limit time.Duration
	cause error

	mu      sync.Mutex
	running list.List   // of *Timer, the oldest first
	alarm   *time.Timer // goes off no later than the oldest runs out; may be nil without any
	closed  bool
}

// New returns a Queue that cancels with cause after limit. It starts nothing.
func New(limit time.Duration, cause error) *Queue { return &Queue{limit: limit, cause: cause} }

// A Timer is one call's place in a Queue.
type Timer struct {
	queue  *Queue
	cancel context.CancelCauseFunc
	since  time.Time
	place  *list.Element
}

// Start calls cancel after the limit, unless the Timer is stopped first.
func (q *Queue) Start(cancel context.CancelCauseFunc) *Timer {
	t := &Timer{queue: q, cancel: cancel}
	q.mu.Lock()
	defer q.mu.Unlock()
	t.since, t.place = time.Now(), q.running.PushBack(t)
	if q.alarm == nil {
		q.alarm = time.AfterFunc(q.limit, q.expire)
	}
	return t
}

// Limit returns how long t runs.
func (t *Timer) Limit() time.Duration { return t.queue.limit }

// Restart gives t the whole limit again, unless it has stopped or run out.
func (t *Timer) Restart() {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.since = time.Now()
	t.queue.running.MoveToBack(t.place)
}

// Stop takes t out of its Queue.
func (t *Timer) Stop() {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.queue.running.Remove(t.place)
	t.queue.releaseLocked()
}

// Close makes q hold a runtime timer only while it has calls. It still times them.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.releaseLocked()
}

func (q *Queue) releaseLocked() {
	if q.closed && q.running.Len() == 0 && q.alarm != nil && q.alarm.Stop() {
		q.alarm = nil
	}
}

// expire cancels the calls that have run out, and sets the alarm for the next.
func (q *Queue) expire() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.running.Len() > 0 {
		t := q.running.Front().Value.(*Timer)
		if left := q.limit - time.Since(t.since); left > 0 {
			q.alarm.Reset(left)
			return
		}
		q.running.Remove(t.place)
		t.cancel(q.cause)
	}
	q.alarm = nil
}
