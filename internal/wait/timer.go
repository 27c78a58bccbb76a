package wait

import "time"

// A Timer limits how long a call may go without a sign of life.
type Timer struct {
	limit time.Duration
	timer *time.Timer
}

// Start calls expire after limit, unless the Timer is stopped first.
func (t *Timer) Start(limit time.Duration, expire func()) {
	t.limit, t.timer = limit, time.AfterFunc(limit, expire)
}

// Limit returns how long t runs. It is negative if t was never started.
func (t *Timer) Limit() time.Duration {
	if t.timer == nil {
		return -1
	}
	return t.limit
}

// Restart gives t the whole limit again, unless it has stopped or run out.
func (t *Timer) Restart() {
	if t.Stop() {
		t.timer.Reset(t.limit)
	}
}

// Stop reports whether t was running.
func (t *Timer) Stop() bool { return t.timer != nil && t.timer.Stop() }
