package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	// While a check runs because calls keep failing, new calls wait for it until
	// it is this old. They would most likely fail too.
	checkGrace = 500 * time.Millisecond
	// A ping may cut a pause short, but waits this long after the last failure.
	pingSpacing = 100 * time.Millisecond
)

// An applicant is a call on its way to a session.
type applicant struct {
	call      *Call
	takesSlot bool // it counts as in flight
	listens   bool // it needs a session that can bring notifications
	cancellable

	target         *Target // the one that chose the credentials
	credentials    Credentials
	waitedForCheck bool
	ignoresBackoff bool
	trail          *transport.Trail // of the session that answered
}

// A lease is the use of a session, which keeps it from stopping.
type lease struct {
	session *Session
	hasSlot bool
	isPing  bool
	call    *cancellable
}

// A pending is work that calls can wait for, such as a handshake.
type pending struct {
	done   chan struct{}
	err    error       // set before done is closed
	header http.Header // the credentials that the work was done with
}

func newPending(header http.Header) *pending {
	return &pending{done: make(chan struct{}), header: header}
}

// finishLocked ends the work, unless it has ended before.
func (p *Pool) finishLocked(work *pending, err error) {
	if p.trial == work {
		p.trial = nil
	}
	if !wait.IsClosed(work.done) {
		work.err = err
		close(work.done)
	}
}

// acquire returns a lease on a connected session. It queues for a slot, and starts
// or shares an attempt to connect, as need be.
func (p *Pool) acquire(ctx context.Context, app *applicant) (lease, error) {
	for {
		if ctx.Err() != nil {
			return lease{}, fault.NotRun(fault.Interrupted(ctx))
		}
		t, err := p.enter(ctx, app)
		if err == nil {
			var s *Session
			if s, err = p.awaitSession(ctx, app); err == nil {
				return lease{session: s, hasSlot: app.takesSlot, isPing: app.call.IsPing, call: &app.cancellable}, nil
			}
			if app.takesSlot {
				p.mu.Lock()
				p.freeSlotLocked(t)
				p.mu.Unlock()
			}
		}
		if err != errReplaced { //nolint:errorlint // it is never wrapped
			return lease{}, err
		}
	}
}

// enter asks the current target for the call's credentials, and takes one of its
// slots. Credentials are never carried over to another target, which may be
// another server.
func (p *Pool) enter(ctx context.Context, app *applicant) (*Target, error) {
	p.mu.Lock()
	t, removed := p.target, p.removed
	if removed == nil {
		t.prepare()
		if t.HasIdentities && app.target != t {
			p.identifying.add(&app.cancellable)
		}
	}
	p.mu.Unlock()
	if removed != nil {
		return nil, removed
	}
	if app.target != t {
		app.target, app.credentials = t, Credentials{}
		if t.HasIdentities {
			var err error
			if app.credentials, err = p.identify(ctx, t, &app.cancellable); err != nil {
				return nil, err
			}
		}
	}
	if app.takesSlot && t.slots != nil {
		select {
		case t.slots <- struct{}{}:
		case <-t.superseded:
			return nil, errReplaced
		case <-ctx.Done():
			return nil, fault.NotRun(fmt.Errorf("waiting for a MaxInFlight slot: %w", fault.Interrupted(ctx)))
		}
	}
	return t, nil
}

// identify calls the user's function for a call that is listed as identifying.
func (p *Pool) identify(ctx context.Context, t *Target, call *cancellable) (Credentials, error) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.identifying.remove(call)
	}()
	credentials, err := t.Connector.Identify(ctx)
	switch {
	case err == nil:
		return credentials, nil
	case ctx.Err() != nil:
		err = fmt.Errorf("waiting for the Identity function: %w", fault.Interrupted(ctx))
	}
	return Credentials{}, fault.NotRun(err)
}

func (p *Pool) freeSlotLocked(t *Target) {
	p.status.InFlight--
	if t.slots != nil {
		<-t.slots
	}
}

// A pick is what an applicant gets: a session to use, or something to wait for.
type pick struct {
	session *Session      // leased; nil if the work is not for the applicant's session
	work    *pending      // nil if the session is ready
	limit   time.Duration // if positive, the applicant goes ahead after this long
	reason  string        // for the wait, if there is no session
}

// awaitSession returns a leased session that is ready for the applicant.
func (p *Pool) awaitSession(ctx context.Context, app *applicant) (*Session, error) {
	for first := true; ; first = false {
		p.mu.Lock()
		if first && app.takesSlot {
			p.status.InFlight++
		}
		got, err := p.pickLocked(app)
		if err == nil && got.session != nil {
			got.session.calls.add(&app.cancellable)
		}
		p.mu.Unlock()
		if err != nil || got.work == nil {
			return got.session, err
		}

		s := got.session
		// A watch looks again, because the session may be one that brings no notifications.
		if err = got.await(ctx); err == nil && s != nil && got.work == s.handshake && (!app.listens || !s.connecting.CanUpgrade(s.client)) {
			return s, nil // even if it has been retired since, so that every waiter makes progress
		}
		if s != nil {
			lease{session: s, call: &app.cancellable}.release(noOutcome)
		}
		if err != nil && !isAboutOtherCredentials(err, got.work, app) {
			return nil, err
		}
	}
}

// await waits for the work, which goes on if ctx ends. It returns the work's error
// only if the applicant depends on it.
func (got pick) await(ctx context.Context) error {
	if got.limit > 0 {
		if got.session != nil {
			got.limit = wait.AtMostHalf(ctx, got.limit)
		}
		limited, cancel := context.WithTimeout(ctx, got.limit)
		defer cancel()
		if wait.ForClose(limited, got.work.done); ctx.Err() == nil {
			return nil
		}
	} else if wait.ForClose(ctx, got.work.done) {
		if got.session == nil {
			return nil
		}
		return got.work.err
	}
	if got.session != nil {
		return got.session.explainWait(ctx)
	}
	return fault.NotRun(fmt.Errorf("waiting %s: %w", got.reason, fault.Interrupted(ctx)))
}

// isAboutOtherCredentials reports whether work was refused for the credentials of
// another call. The applicant then tries with its own.
func isAboutOtherCredentials(err error, work *pending, app *applicant) bool {
	return fault.Of(err).RefusesCredentials() && !maps.EqualFunc(work.header, app.credentials.Header, slices.Equal)
}

// pickLocked finds the applicant's session, and starts whatever that needs first.
func (p *Pool) pickLocked(app *applicant) (pick, error) {
	switch {
	case p.removed != nil:
		return pick{}, p.removed
	case p.target != app.target:
		return pick{}, errReplaced
	}
	id := p.findLocked(app.credentials.Key)
	s := p.currentLocked(id)
	if !maps.Equal(id.env, app.credentials.Env) {
		if s != nil && s.client == nil {
			return pick{work: s.handshake, reason: "to connect"}, nil
		}
		p.retireLocked(id, errReplaced)
		s, id.env, id.backoff = nil, app.credentials.Env, backoff{}
		p.updateLocked(id)
	}
	if err := p.refusalLocked(id, app); err != nil {
		return p.overrideLocked(id, app, err)
	}

	// A session that is not ready has work under way, or needs some started.
	var work *pending
	ready := s != nil && s.client != nil && !s.stale && !p.mustCheckLocked() && (!app.listens || !s.canUpgrade())
	switch {
	case ready:
		s.users++
		return s.holdForCheckLocked(app), nil
	case s != nil && s.client == nil:
		work = s.handshake
	case s != nil && s.recovery != nil:
		work = s.recovery.pending
	case p.trial != nil:
		return pick{work: p.trial, reason: "for a server that is down"}, nil
	case s == nil && !p.admitLocked(id):
		return p.awaitRoomLocked(), nil
	case s == nil:
		s = p.startSessionLocked(id, app.credentials, app.listens)
		id.current, work = s, s.handshake
	case s.stale || !p.mustCheckLocked():
		work = s.startRecoveryLocked(recovery{renews: true, credentials: app.credentials, listens: app.listens})
	default:
		work = s.startCheckLocked(nil)
	}
	if p.trial == nil && p.backoff.isDown() {
		p.trial = work
	}
	s.users++
	p.updateLocked(id)
	return pick{session: s, work: work}, nil
}

// refusalLocked returns why a call must fail at once, or nil.
func (p *Pool) refusalLocked(id *identity, app *applicant) error {
	if app.ignoresBackoff {
		return nil
	}
	if err := id.backoff.refusal(id.phase == connecting); err != nil {
		return err
	}
	if p.target.IsLocal && id.phase == connected {
		return nil // a running child is not affected by others that cannot start
	}
	return p.backoff.refusal(p.trial != nil)
}

// overrideLocked lets a ping go ahead in spite of a refusal, after a short wait.
// It does not if the server itself asked for the pause.
func (p *Pool) overrideLocked(id *identity, app *applicant, refusal error) (pick, error) {
	if !app.call.IsPing || p.backoff.wasAskedFor() || id.backoff.wasAskedFor() {
		return pick{}, refusal
	}
	app.ignoresBackoff = true
	left := max(pingSpacing-time.Since(p.backoff.lastFailure), 1)
	return pick{work: newPending(nil), limit: left, reason: "for a server that is down"}, nil
}

// holdForCheckLocked returns the pick of a session that is ready.
func (s *Session) holdForCheckLocked(app *applicant) pick {
	if r := s.recovery; r != nil && r.holdsCalls && !app.waitedForCheck {
		app.waitedForCheck = true
		if left := checkGrace - time.Since(r.started); left > 0 {
			return pick{session: s, work: r.pending, limit: left}
		}
	}
	return pick{session: s}
}

// release ends the lease, and tells the Pool how its request went.
func (l lease) release(outcome callOutcome) {
	s, p := l.session, l.session.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.hasSlot {
		p.freeSlotLocked(s.target)
	}
	s.calls.remove(l.call)
	s.recordLocked(outcome)
	s.users--
	s.noteUseLocked()
}

// noteUseLocked is called when a call or a watch has let go of s.
func (s *Session) noteUseLocked() {
	if s.target.Policy.IdleTimeout > 0 {
		s.lastUsed = time.Now()
	}
	if s.users > 0 {
		return
	}
	if s.isRetired() && !wait.IsClosed(s.drained) {
		close(s.drained)
	}
	s.pool.announceRoomLocked()
}

// headerFor returns the headers for a request that a user makes on the SDK's
// session. If ctx names nobody, they are nil, which stands for the last accepted.
func (s *Session) headerFor(ctx context.Context) (http.Header, error) {
	if !s.target.HasIdentities {
		return nil, nil
	}
	credentials, err := s.target.Connector.Identify(ctx)
	if err == nil && credentials.Key != s.credentials.Key {
		return nil, fault.NotRun(errors.New("the session belongs to another identity than the context; call Client with this context"))
	}
	return credentials.Header, nil
}

// borrow leases s for a request that a user makes on the SDK's session.
func (s *Session) borrow(ctx context.Context) (context.Context, func(error)) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.isRetired() {
		return ctx, func(error) {}
	}
	call := new(cancellable)
	ctx, call.cancel = context.WithCancelCause(ctx)
	s.users++
	s.calls.add(call)
	return ctx, func(err error) {
		outcome := succeeded
		if err != nil {
			outcome = callOutcome{failure: fault.Of(err), cancelled: ctx.Err() != nil}
		}
		lease{session: s, call: call}.release(outcome)
		call.cancel(nil)
	}
}
