package clientmanager

import (
	"context"
	"fmt"
	"time"
)

var errCutShort = fmt.Errorf("the server was disconnected: %w", context.Canceled)

// Disconnect stops the server and keeps its entry, so the next call connects
// again. It also clears any backoff. Running calls may finish until ctx ends;
// then they are cancelled, the server is stopped all the same, and the error is
// ctx's. For an unknown or idle name it does nothing.
func (m *Manager) Disconnect(ctx context.Context, server string) error {
	srv := m.lookup(server)
	if srv == nil {
		return nil
	}
	return drain(ctx, server, srv.disconnect())
}

// DisconnectAll is [Manager.Disconnect] for every server, in parallel.
func (m *Manager) DisconnectAll(ctx context.Context) error {
	var sessions []*session
	for _, srv := range m.inOrder() {
		sessions = append(sessions, srv.disconnect()...)
	}
	return drain(ctx, "", sessions)
}

// Unregister removes the entry, and stops the server as [Manager.Disconnect]
// does. For an unknown name it returns [ErrNotRegistered].
func (m *Manager) Unregister(ctx context.Context, server string) error {
	sessions, ok := m.take(server)
	if !ok {
		return &Error{Server: server, Err: ErrNotRegistered}
	}
	return drain(ctx, server, sessions)
}

// drain waits for retired sessions to stop. They do so by themselves, in
// parallel, once their calls have ended or been cancelled.
func drain(ctx context.Context, server string, sessions []*session) (err error) {
	for _, s := range sessions {
		if !closes(ctx, s.drained) && s.ctx.Err() == nil {
			s.cancel(errCutShort)
			err = cutShort(ctx, server)
		}
	}
	for _, s := range sessions {
		<-s.done
	}
	return err
}

func cutShort(ctx context.Context, server string) error {
	return &Error{Server: server, Err: fmt.Errorf("running calls were cancelled: %w", ctx.Err())}
}

// Shutdown refuses new calls, lets running ones finish until ctx ends, and then
// does what [Manager.Close] does. If it had to cancel a call, the error is ctx's.
func (m *Manager) Shutdown(ctx context.Context) error {
	if m == nil {
		return nil
	}
	defer m.Close()
	m.refuseCalls()
	if !finishes(ctx, m.calls.Wait) && m.running.Load() > 0 {
		return cutShort(ctx, "")
	}
	return drain(ctx, "", m.removeAll()) // requests through Client may still be running
}

// Close cancels running calls and stops every server. When it returns, no
// goroutine, child process, descriptor or connection of the manager's is left,
// except users' handlers that ignore cancellation and those of a supplied
// HTTPClient. The error is always nil: a child that had to be signalled is not one.
func (m *Manager) Close() error {
	if m == nil {
		return nil
	}
	m.refuseCalls()
	m.removeAll()
	m.cancel(ErrClosed)
	m.sessions.Wait()
	if m.changes != nil {
		// Bounded, because the callback may be the one that is calling Close.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		m.changes.Close(ctx.Done())
	}
	return nil
}

func (m *Manager) refuseCalls() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
}

func (m *Manager) removeAll() (sessions []*session) {
	for _, srv := range m.inOrder() {
		sessions = append(sessions, srv.remove(ErrClosed)...)
	}
	return sessions
}
