package clientmanager

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// A lease is the use of a session, which keeps it from stopping.
type lease struct {
	session *session
	isCall  bool // it counts as in flight, and holds a slot if there are slots
}

// acquire returns a lease on a connected session. It queues for a slot, and
// starts or shares an attempt to connect, as need be.
func (srv *server) acquire(ctx context.Context, isCall bool) (lease, *fault.Fault) {
	for {
		if ctx.Err() != nil {
			return lease{}, interrupted(ctx, "")
		}
		l, f := srv.join(ctx, isCall)
		if f == nil {
			if f = l.session.await(ctx); f == nil {
				return l, nil
			}
			l.release(nil)
		}
		if f != errReplaced {
			return lease{}, f
		}
	}
}

func (srv *server) join(ctx context.Context, isCall bool) (lease, *fault.Fault) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	t, f := srv.target, srv.refusalLocked()
	if f == nil && isCall && t.slots != nil {
		f = srv.takeSlotLocked(ctx, t)
	}
	if f != nil {
		return lease{}, f
	}
	if srv.current == nil {
		srv.connectLocked()
	}
	srv.current.users++
	if isCall {
		srv.status.InFlight++
	}
	return lease{srv.current, isCall}, nil
}

// refusalLocked returns why a call cannot go ahead now, or nil.
func (srv *server) refusalLocked() *fault.Fault {
	if srv.removed != nil {
		return notRun(srv.removed)
	}
	s := srv.liveLocked()
	return srv.backoff.refusal(s != nil && s.client == nil)
}

// takeSlotLocked unlocks mu while it queues.
func (srv *server) takeSlotLocked(ctx context.Context, t *target) (f *fault.Fault) {
	srv.mu.Unlock()
	select {
	case t.slots <- struct{}{}:
	case <-t.superseded:
		f = errReplaced
	case <-ctx.Done():
		f = interrupted(ctx, "waiting for a MaxInFlight slot: ")
	}
	srv.mu.Lock()
	if f != nil {
		return f
	}
	if f = srv.refusalLocked(); srv.target != t {
		f = errReplaced
	}
	if f != nil {
		<-t.slots
	}
	return f
}

// send makes one try at a call, and ends the lease. cancel ends ctx.
func (l lease) send(ctx context.Context, cancel context.CancelCauseFunc, x *exchange, params mcp.Params) (res mcp.Result, f *fault.Fault) {
	s := l.session
	defer func() { l.release(f) }()
	if f := s.link.ended(); f != nil {
		return nil, f
	}
	defer s.cancelWithSession(cancel)()

	res, err := dispatch(ctx, s.client, x, params)
	if err == nil {
		return res, nil
	}
	if f = fault.From(err, fault.Other); f.Kind == fault.Answered {
		return nil, f
	}
	if ctx.Err() != nil {
		if f = interrupted(ctx, ""); !errors.Is(f, context.DeadlineExceeded) {
			return nil, f
		}
		f = s.link.explainSilence(f)
		select {
		case s.suspect <- struct{}{}:
		default:
		}
	}
	if f.Kind != fault.Expired || x.delivered() { // a stale session is routine
		s.log.WarnContext(ctx, "an MCP call failed", "method", x.method, "error", f)
	}
	return nil, f
}

// release ends the lease. f is how its request failed, if it made one that did.
func (l lease) release(f *fault.Fault) {
	s, srv := l.session, l.session.server
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if l.isCall {
		srv.status.InFlight--
		if s.target.slots != nil {
			<-s.target.slots
		}
	}
	if s == srv.liveLocked() && f != nil && f.Kind == fault.Unreachable {
		srv.unreachableLocked(f)
	}
	if s.target.policy.IdleTimeout > 0 {
		s.lastUsed = time.Now()
	}
	if s.users--; s.users == 0 && s.retired {
		close(s.drained)
	}
}

// borrow leases s for a request made through Client, unless s is retired.
func (srv *server) borrow(s *session) (lease, bool) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s.retired {
		return lease{}, false
	}
	s.users++
	return lease{session: s}, true
}
