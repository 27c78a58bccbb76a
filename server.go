package clientmanager

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// Why a session is retired when nothing is wrong with it.
var (
	errReplaced     = notRun(errors.New("the entry was replaced"))
	errDisconnected = notRun(errors.New("the server was disconnected while connecting"))
	errClosedByUser = fault.New(fault.Expired, "the session was closed")
)

// A server is one registered name, and the state machine for its sessions:
//
//	idle ──call──▶ connecting ──handshake──▶ connected ──retired──▶ idle
//	                 ▲     │                     │
//	                call   └──failed──▶ down ◀──lost
//	                 └───────────────────┘
//
// It has at most one current session. A retired session takes no new calls, and
// stops when its running ones have ended.
type server struct {
	manager *Manager
	name    string
	order   uint64
	synced  bool // came from Sync; guarded by the manager's mu

	mu       sync.Mutex // also guards the marked fields of its sessions
	target   *target
	removed  error // ErrNotRegistered or ErrClosed, once it is
	current  *session
	sessions []*session // the current one, and those still stopping
	backoff  backoff
	status   Status
}

func newServer(m *Manager, t *target, order uint64) *server {
	name := t.entry.Name
	return &server{manager: m, name: name, order: order, target: t, status: Status{Server: name, State: StateIdle, Since: time.Now()}}
}

func (srv *server) setStateLocked(state State) {
	if srv.status.State == state {
		return
	}
	srv.status.State, srv.status.Since = state, time.Now()
	if changes := srv.manager.changes; changes != nil {
		changes.Push(srv.status)
	}
}

// begin counts a call, and returns its target or why it is refused.
func (srv *server) begin() (*target, *fault.Fault) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.status.Calls++
	return srv.target, srv.refusalLocked()
}

func (srv *server) recordFailure(err error) error {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.status.Failures++
	srv.status.LastError = err
	return err
}

// answered records that the server answered a request on s.
func (srv *server) answered(s *session) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	s.answered = true
	if s.target != srv.target {
		return
	}
	srv.backoff = backoff{}
	if s == srv.current {
		srv.status.LastError = nil
		srv.setStateLocked(StateConnected)
	}
}

func (srv *server) connectLocked() {
	s := newSession(srv)
	srv.current, srv.sessions = s, append(srv.sessions, s)
	srv.setStateLocked(StateConnecting)
	srv.manager.sessions.Go(s.run)
}

// settle records how the attempt to connect s ended, unless it was abandoned.
func (srv *server) settle(s *session, h handshake) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	switch {
	case s.retired:
	case h.fault != nil:
		srv.failLocked(h.fault, h.timedOut)
		srv.retireLocked(h.fault.WithNotRun(true), StateDown)
	default:
		s.client, s.lastUsed = h.client, time.Now()
		close(s.ready)
		srv.backoff.hung = false
		srv.status.Connects++
		srv.setStateLocked(StateConnected)
	}
}

func (srv *server) failLocked(f *fault.Fault, timedOut bool) {
	srv.backoff.fail(f, timedOut, srv.target.policy.MaxBackoff)
	srv.status.LastError = classify(&Request{Server: srv.name}, f, false)
}

// unreachableLocked counts a refused connection. The session is kept, since it
// may still be valid.
func (srv *server) unreachableLocked(f *fault.Fault) {
	srv.failLocked(f, false)
	if srv.backoff.down() {
		srv.setStateLocked(StateDown)
	}
}

// liveLocked returns the current session, having retired it if its link is over.
func (srv *server) liveLocked() *session {
	s := srv.current
	if s == nil || s.client == nil {
		return s
	}
	f := s.link.ended()
	switch {
	case f == nil:
		return s
	case f == errClosedByUser, f.Kind == fault.Expired && s.answered:
		srv.retireLocked(f, StateIdle)
	case s.answered:
		srv.status.LastError = classify(&Request{Server: srv.name}, f, false)
		srv.retireLocked(f, StateDown)
	default:
		srv.failLocked(f, false)
		srv.retireLocked(f, StateDown)
	}
	return nil
}

// review retires s if its link is over or it has been idle for too long, and
// otherwise returns how long it may yet stay idle.
func (srv *server) review(s *session, idleLimit time.Duration) time.Duration {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s != srv.liveLocked() || idleLimit <= 0 || s.users > 0 {
		return idleLimit
	}
	left := idleLimit - time.Since(s.lastUsed)
	if left <= 0 {
		srv.retireLocked(nil, StateIdle)
	}
	return left
}

// retireLocked unpublishes the current session, if any. If that is still
// connecting, the attempt is abandoned and those waiting for it get why.
func (srv *server) retireLocked(why *fault.Fault, next State) {
	if s := srv.current; s != nil {
		srv.current, s.retired, s.why = nil, true, why
		if s.client == nil {
			s.cancel(why)
			close(s.ready)
		}
		if s.users == 0 {
			close(s.drained)
		}
	}
	srv.setStateLocked(next)
}

// resetLocked makes the server idle and healthy, and returns the sessions that
// have yet to stop.
func (srv *server) resetLocked(why *fault.Fault) []*session {
	srv.backoff = backoff{}
	srv.retireLocked(why, StateIdle)
	return slices.Clone(srv.sessions)
}

func (srv *server) retarget(t *target) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if t.given == nil && t.entry.equal(srv.target.entry) {
		return
	}
	srv.target.supersede()
	srv.target = t
	srv.resetLocked(errReplaced)
}

func (srv *server) disconnect() []*session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return srv.resetLocked(errDisconnected)
}

// remove is final. Calls that have not reached a session fail with why.
func (srv *server) remove(why error) []*session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.removed == nil {
		srv.removed = why
		srv.target.supersede()
	}
	return srv.resetLocked(notRun(why))
}

func (srv *server) forget(s *session) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.sessions = slices.DeleteFunc(srv.sessions, func(other *session) bool { return other == s })
}
