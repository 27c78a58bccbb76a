package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file gets a call a session, which does not stop until the call releases it.

var errEnvChanged = errors.New("the identity's Env has changed")

// A job is work that calls can wait for: a handshake or a recovery.
type job struct {
	credentials Credentials // that it is done with
	done        chan struct{}
	err         error // set before done is closed
}

func newJob(credentials Credentials) *job {
	return &job{credentials: credentials, done: make(chan struct{})}
}

// finish needs the Pool's mu. Only the first call counts.
func (j *job) finish(err error) {
	if !wait.IsClosed(j.done) {
		j.err = err
		close(j.done)
	}
}

// errorFor returns why the job failed, unless that may be the fault of another
// call's credentials. c then tries with its own.
func (j *job) errorFor(c *Call) error {
	if j.err == nil || c.credentials.mayDoBetterThan(j.credentials, j.err) {
		return nil
	}
	return j.err
}

// A delay is a wait for something that a call needs. If it returns no error, the
// call has a session or must ask again.
type delay func() error

// acquire gives c a session that is ready, and a slot if it needs one.
func (p *Pool) acquire(c *Call) error {
	for c.session == nil {
		if c.ctx.Err() != nil {
			return fault.NotRun(fault.Interrupted(c.ctx))
		}
		// Credentials are never carried over to another target, which may be another server.
		if t := p.target.Load(); c.target != t {
			if err := p.identify(c, t); err != nil {
				return err
			}
		}
		p.mu.Lock()
		await, err := p.pickLocked(c)
		p.unlock()
		if await != nil {
			err = await()
		}
		if err == nil && c.session != nil && c.needsSlot() {
			err = p.takeSlot(c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// identify asks t for the call's credentials.
func (p *Pool) identify(c *Call, t *Target) (err error) {
	c.target, c.credentials = t.prepared(), Credentials{}
	if !t.HasIdentities {
		return nil
	}
	p.mu.Lock()
	if p.identifying == nil {
		p.identifying = map[*Call]struct{}{}
	}
	p.identifying[c], err = struct{}{}, p.removed
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.identifying, c)
	}()
	if err != nil {
		return err
	}
	c.credentials, err = t.Connector.Identify(c.ctx)
	switch {
	case err == nil:
		return nil
	case c.ctx.Err() != nil:
		return c.gaveUp("for the Identity function")
	}
	return fault.NotRun(err)
}

func (c *Call) gaveUp(waiting string) error {
	return fault.NotRun(fmt.Errorf("waiting %s: %w", waiting, fault.Interrupted(c.ctx)))
}

// pickLocked gives c its identity's session if that is ready. Otherwise it starts
// what is needed, and returns the wait for it.
func (p *Pool) pickLocked(c *Call) (delay, error) {
	if p.removed != nil || p.target.Load() != c.target {
		return nil, p.removed
	}
	id := p.identities.find(c.credentials.Key)
	if s := id.current; s != nil {
		s.noticeEndLocked()
	}
	if s := id.current; s != nil && !maps.Equal(s.connect.credentials.Env, c.credentials.Env) {
		if s.state == connecting { // its own callers go first
			return c.awaiting(s.connect.done, "to connect"), nil
		}
		s.retireLocked(errEnvChanged)
	}
	if err := p.refusalLocked(id, c); err != nil {
		return nil, err
	}
	if id.current == nil {
		if !p.admitLocked(c.target, id) {
			if p.room == nil {
				p.room = make(chan struct{})
			}
			return c.awaiting(p.room, "for one of the MaxIdentities sessions to be free"), nil
		}
		p.startSessionLocked(id, c.credentials, c.listens).promoteLocked()
	}
	p.identities.use(id)

	s := id.current
	switch {
	case s.state == connecting:
		s.lendLocked(c)
		return c.awaitHandshake, nil
	case s.state == ready && !c.wantsUpgradeOf(s):
		s.lendLocked(c)
		return nil, nil
	case s.recovery != nil:
	case s.state == ready:
		s.startRecoveryLocked((*recovery).upgrade, c.credentials, errCannotListen)
	case s.state == failing:
		s.startRecoveryLocked((*recovery).check, c.credentials, nil)
	case s.state == stale:
		s.setStateLocked(renewing)
		s.startRecoveryLocked((*recovery).renew, c.credentials, s.cause)
	}
	recovery := s.recovery.job
	return func() error {
		if !wait.ForClose(c.ctx, recovery.done) {
			return fault.NotRun(fmt.Errorf("waiting to connect again: %w: the server has not answered", fault.Interrupted(c.ctx)))
		}
		return recovery.errorFor(c)
	}, nil
}

func (c *Call) wantsUpgradeOf(s *Session) bool {
	return c.listens && !s.handshake.Listens && s.handshake.CanUpgrade(s.client)
}

func (c *Call) awaiting(done <-chan struct{}, what string) delay {
	return func() error {
		if !wait.ForClose(c.ctx, done) {
			return c.gaveUp(what)
		}
		return nil
	}
}

// awaitHandshake keeps a session that connects even if it has been retired since,
// so that every call makes progress.
func (c *Call) awaitHandshake() error {
	s := c.session
	if !wait.ForClose(c.ctx, s.connect.done) {
		c.release()
		return s.handshake.ExplainWait(c.ctx)
	}
	if s.connect.err != nil || s.client == nil || c.wantsUpgradeOf(s) {
		c.release()
	}
	return s.connect.errorFor(c)
}

func (c *Call) needsSlot() bool { return c.counts && c.target.slots != nil }

// takeSlot queues under MaxInFlight. A call does that only when it has a session, so
// that a user who cannot connect keeps no slot from others. If the session is not
// ready any more when the wait is over, the call gives up both.
func (p *Pool) takeSlot(c *Call) (err error) {
	s, slots := c.session, c.target.slots
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	p.inFlight.Add(-1)
	defer p.inFlight.Add(1)
	select {
	case slots <- struct{}{}:
		p.mu.Lock()
		usable := s.state == ready && p.refusalLocked(s.identity, c) == nil
		p.mu.Unlock()
		if usable {
			return nil
		}
		<-slots
	case <-s.retired:
	case <-c.ctx.Done():
		err = c.gaveUp("for a MaxInFlight slot")
	}
	c.release()
	return err
}

func (s *Session) lendLocked(c *Call) {
	s.calls[c] = struct{}{}
	c.session = s
}

// release ends the use of a session that tells nothing about its health.
func (c *Call) release() {
	p := c.session.pool
	p.mu.Lock()
	defer p.unlock()
	c.releaseLocked()
}

// report ends the use of a session for a request. failure is nil if that succeeded.
func (c *Call) report(failure *fault.Fault) {
	s := c.session
	s.pool.mu.Lock()
	defer s.pool.unlock()
	c.releaseLocked()
	s.recordLocked(c, failure)
}

func (c *Call) releaseLocked() {
	s := c.session
	c.session = nil
	delete(s.calls, c)
	if s.state == retired && len(s.calls) == 0 {
		close(s.drained)
	}
	s.noteUseLocked()
}

// noteUseLocked is called when a call or a watch has let go of s.
func (s *Session) noteUseLocked() {
	if s.target.Policy.IdleTimeout > 0 {
		s.lastUsed = time.Now()
	}
	if len(s.calls) == 0 {
		s.pool.announceRoomLocked()
	}
}

// headerFor returns the headers for a request that a user makes on the SDK's
// session. If ctx names nobody, they are nil, which stands for the latest.
func (s *Session) headerFor(ctx context.Context) (http.Header, error) {
	if !s.target.HasIdentities {
		return nil, nil
	}
	credentials, err := s.target.Connector.Identify(ctx)
	if err == nil && credentials.Key != s.identity.key {
		return nil, fault.NotRun(errors.New("the session belongs to another identity than the context; call Client with this context"))
	}
	return credentials.Header, nil
}

// borrow lends s to a request that a user makes on the SDK's session, with header.
func (s *Session) borrow(ctx context.Context, header http.Header) (context.Context, func(error)) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.state == retired {
		return ctx, func(error) {}
	}
	c := &Call{credentials: s.connect.credentials}
	c.credentials.Header = header
	if header == nil {
		c.credentials.Header = s.handshake.Link().Headers.Last()
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	s.lendLocked(c)
	return c.ctx, func(err error) {
		defer c.cancel(nil)
		if err == nil {
			c.report(nil)
			return
		}
		f := *fault.Of(err)
		f.Cancelled = c.ctx.Err() != nil
		c.report(&f)
	}
}
