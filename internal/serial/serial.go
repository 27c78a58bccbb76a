// Package serial runs a callback on values in order, away from their producer.
package serial

import "sync"

// A Queue hands values to a callback one at a time. It has a goroutine only
// while it has work.
type Queue[T any] struct {
	deliver func(T)
	limit   int

	mu      sync.Mutex
	backlog []T
	idle    chan struct{} // non-nil while the goroutine runs; closed when it ends
	closed  bool
}

// New returns a Queue that keeps at most limit values waiting, the newest.
func New[T any](limit int, deliver func(T)) *Queue[T] {
	return &Queue[T]{deliver: deliver, limit: limit}
}

// Push adds v without waiting for the callback.
func (q *Queue[T]) Push(v T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	if len(q.backlog) == q.limit {
		q.backlog = q.backlog[1:]
	}
	q.backlog = append(q.backlog, v)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.run()
	}
}

func (q *Queue[T]) run() {
	q.mu.Lock()
	for len(q.backlog) > 0 {
		v := q.backlog[0]
		q.backlog = q.backlog[1:]
		q.mu.Unlock()
		q.deliver(v)
		q.mu.Lock()
	}
	close(q.idle)
	q.backlog, q.idle = nil, nil
	q.mu.Unlock()
}

// Close refuses further values and waits for the backlog to be delivered. If
// giveUp is closed first, it drops the backlog and leaves a running callback.
func (q *Queue[T]) Close(giveUp <-chan struct{}) {
	q.mu.Lock()
	q.closed = true
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-giveUp:
		q.mu.Lock()
		q.backlog = nil
		q.mu.Unlock()
	}
}
