package pool

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/client"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/handshake"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

var errCutShort = fault.Cause(fmt.Errorf("the server was disconnected: %w", context.Canceled))

// A Session is one connection to a server, from the attempt to make it until it
// has stopped. One goroutine, run, owns it throughout.
type Session struct {
	pool        *Pool
	target      *Target
	identity    *identity
	credentials Credentials // of the call that opened it
	log         *slog.Logger

	ctx    context.Context // ending it cancels the handshake or the running calls
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup // the goroutines that run waits for

	connecting *handshake.Handshake
	handshake  *pending
	retired    chan struct{} // closed when it takes no new calls
	drained    chan struct{} // closed when it is retired and has no users
	stopped    chan struct{}

	// The rest is guarded by the Pool's mu. Once the handshake is done, client is fixed.
	client   *client.Client
	users    int        // leases
	calls    cancelList // of those leases
	watches  int
	lastUsed time.Time
	listens  bool // it was opened for notifications
	health
}

// startSessionLocked begins to connect. The caller decides whether the session is
// the identity's current one.
func (p *Pool) startSessionLocked(id *identity, credentials Credentials, listens bool) *Session {
	s := &Session{
		pool: p, target: p.target, identity: id, credentials: credentials, log: p.owner.Log.With("server", p.status.Server),
		listens: listens || client.HasHandlers(p.target.Options), handshake: newPending(credentials.Header),
		retired: make(chan struct{}), drained: make(chan struct{}), stopped: make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancelCause(p.owner.Context)
	if p.sessions == nil {
		p.sessions = map[*Session]struct{}{}
	}
	p.sessions[s] = struct{}{}
	s.connecting = s.newHandshake()
	p.owner.Sessions.Go(s.run)
	return s
}

func (s *Session) newHandshake() *handshake.Handshake {
	t := s.target
	h := &handshake.Handshake{
		Open: t.Connector.Open, ConnectsOnce: t.ConnectsOnce, Timeout: t.Policy.ConnectTimeout,
		Version: t.Version, Listens: s.listens, Header: s.credentials.Header,
		Settings: transport.Settings{
			Log: s.log, ConnectTimeout: t.Policy.ConnectTimeout, StopTimeout: t.Policy.StopTimeout,
			MaxMessageBytes: t.Policy.MaxMessageBytes, Env: s.credentials.Env, Go: s.tasks.Go,
		},
		Client: client.Config{
			Info: s.pool.owner.ClientInfo, Options: t.Options, Configure: t.Configure, Borrow: s.borrow, HeaderFor: s.headerFor,
		},
	}
	if t.HasFallback {
		h.OpenFallback = t.Connector.OpenFallback
	}
	return h
}

// canUpgrade reports whether a watch should try to replace s with a session that
// can bring notifications.
func (s *Session) canUpgrade() bool { return !s.listens && s.connecting.CanUpgrade(s.client) }

func (s *Session) run() {
	c, err := s.connecting.Run(s.ctx)
	switch {
	case err == nil:
		s.log.Debug("connected to an MCP server", "protocol", c.Version())
	case s.ctx.Err() == nil:
		s.log.Warn("cannot connect to an MCP server", "error", err)
	}
	if s.finishHandshake(c, err) {
		s.serve()
	}
	s.stop(c)

	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sessions, s)
	p.announceRoomLocked()
	close(s.stopped)
}

// finishHandshake records how connecting went, and reports whether the session is in use.
func (s *Session) finishHandshake(c *client.Client, err error) bool {
	p, id := s.pool, s.identity
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.isRetired() {
		return false
	}
	isCurrent := id.current == s // or else a recovery is trying it out
	if err != nil {
		f := fault.Of(err).WithNotRun(true)
		f.BlamesSession = false
		if f.Kind == fault.Answered { // to the handshake, not to anyone's call
			f.Kind = fault.Other
		}
		if s.retireLocked(f); isCurrent {
			id.current = nil
			p.failLocked(id, f, false)
			p.updateLocked(id)
		}
		return false
	}
	s.client, s.lastUsed = c, time.Now()
	if isCurrent {
		p.promoteLocked(s)
	}
	p.finishLocked(s.handshake, nil)
	return true
}

// promoteLocked makes a connected session the one that its identity's calls use.
func (p *Pool) promoteLocked(s *Session) {
	s.identity.current = s
	p.status.Connects++
	p.backoff.hung, p.backoff.until = false, time.Time{}
	s.identity.backoff.hung = false
	p.outage, p.failed, p.failures = false, false, 0
	p.updateLocked(s.identity)
}

func (s *Session) isRetired() bool { return wait.IsClosed(s.retired) }

func (s *Session) isBusyLocked() bool { return s.users > 0 || s.watches > 0 }

// retireLocked makes s take no new calls. A handshake or a recovery is abandoned,
// and the calls that wait for it get why.
func (s *Session) retireLocked(why error) {
	if s.isRetired() {
		return
	}
	close(s.retired)
	if s.client == nil {
		s.cancel(why)
		s.pool.finishLocked(s.handshake, why)
	}
	if r := s.recovery; r != nil {
		r.cancel()
		s.pool.finishLocked(r.pending, why)
		if r.candidate != nil {
			r.candidate.retireLocked(why)
		}
	}
	if s.delayedCheck != nil {
		s.delayedCheck.Stop()
	}
	if s.users == 0 {
		close(s.drained)
	}
}

// explainWait returns the error of a call that gave up waiting for s.
func (s *Session) explainWait(ctx context.Context) error {
	s.pool.mu.Lock()
	connected := s.client != nil
	s.pool.mu.Unlock()
	if connected {
		return fault.NotRun(fmt.Errorf("waiting to connect again: %w: the server has not answered", fault.Interrupted(ctx)))
	}
	return s.connecting.ExplainWait(ctx)
}

// serve watches a connected session until it has no more work to do.
func (s *Session) serve() {
	if o := s.target.Options; o != nil && o.KeepAlive > 0 && !transport.IsStateless(s.client.Version()) {
		s.tasks.Go(func() { s.keepAlive(o.KeepAlive, o.KeepAliveFailureThreshold) })
	}
	var idle <-chan time.Time
	idleLimit := s.target.Policy.IdleTimeout
	if idleLimit > 0 && !s.target.ConnectsOnce {
		idle = time.After(idleLimit)
	}
	for ended := s.client.Link.Ended(); ; {
		select {
		case <-ended:
			ended = nil
			if f := fault.Of(s.client.Link.Err()); f.Kind == fault.Lost || f.Kind == fault.Flooded {
				s.log.Warn("lost an MCP server", "error", f)
			}
			s.pool.mu.Lock()
			s.pool.currentLocked(s.identity)
			s.pool.mu.Unlock()
		case <-idle:
			idle = time.After(s.retireIfIdle(idleLimit))
		case <-s.drained:
			return
		case <-s.ctx.Done():
			// It has been retired by now, so no call will be added.
			s.pool.mu.Lock()
			s.calls.cancelAll(context.Cause(s.ctx))
			s.pool.mu.Unlock()
			// Let the cancelled calls return, so that the server hears of them.
			ctx, cancel := wait.WithLimit(context.Background(), s.target.Policy.StopTimeout)
			defer cancel()
			wait.ForClose(ctx, s.drained)
			return
		}
	}
}

// retireIfIdle retires s if it has been unused for limit, and returns when to look again.
func (s *Session) retireIfIdle(limit time.Duration) time.Duration {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if s != p.currentLocked(s.identity) || s.isBusyLocked() {
		return limit
	}
	if left := limit - time.Since(s.lastUsed); left > 0 {
		return left
	}
	p.forgetLocked(s.identity, errReplaced)
	p.updateStateLocked()
	return limit
}

// keepAlive pings the server, as ClientOptions.KeepAlive asks. The pings are no use
// of the session, and when they fail the session is lost.
func (s *Session) keepAlive(interval time.Duration, threshold int) {
	for failures := 0; wait.Sleep(s.ctx, interval) && !s.isRetired(); {
		err := s.sendHarmless(s.ctx, interval/2, new(mcp.PingParams))
		if failures++; err == nil || s.target.isPersonal(fault.Of(err)) { // an idle user's token may have expired
			failures = 0
		} else if failures >= threshold && s.ctx.Err() == nil {
			s.client.Link.End(fault.New(fault.Lost, "a KeepAlive ping failed: %w", fault.Of(err).Err))
			return
		}
	}
}

// stop releases everything. Closing the client waits for users' handlers, which
// may ignore cancellation, so that wait is bounded.
func (s *Session) stop(c *client.Client) {
	if link := s.connecting.Link(); link != nil {
		link.Close()
	}
	s.cancel(nil)
	if c != nil {
		s.tasks.Go(c.Close)
	}
	if !wait.RunWithin(s.target.Policy.StopTimeout, s.tasks.Wait) {
		s.log.Warn("a handler or transport of an MCP server ignores cancellation")
	}
	s.log.Debug("disconnected from an MCP server")
}

// Drain waits for retired sessions to stop, which they do by themselves once their
// calls have ended. When ctx ends it cancels those calls, and reports that it did.
func Drain(ctx context.Context, sessions []*Session) (cancelledCalls bool) {
	for _, s := range sessions {
		if !wait.ForClose(ctx, s.drained) && s.ctx.Err() == nil {
			s.cancel(errCutShort)
			cancelledCalls = true
		}
	}
	for _, s := range sessions {
		<-s.stopped
	}
	return cancelledCalls
}
