package pool

import (
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/client"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/progress"
	"github.com/mcp-suite/clientmanager/internal/secret"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// A Call is one call on its way through a Pool: its options, the session that it
// has, and whether it may have run. One goroutine uses it, once.
type Call struct {
	Idempotent bool
	KeepRaw    bool // see transport.Attempt
	SkipCache  bool
	AsTask     bool
	IsPing     bool // it may try a server that is down, and its failure shows in Status
	Timeout    time.Duration
	Progress   *progress.Callback

	counts  bool // as in flight, and against MaxInFlight
	listens bool // it needs a protocol that can bring notifications or tasks

	ctx         context.Context
	cancel      context.CancelCauseFunc
	timer       wait.Timer
	target      *Target // the one that chose the credentials
	credentials Credentials
	session     *Session

	mayHaveRun bool
	secrets    *secret.Set // of the session that answered
}

// Again returns a new Call with the same options.
func (c *Call) Again() Call {
	return Call{
		Idempotent: c.Idempotent, KeepRaw: c.KeepRaw, SkipCache: c.SkipCache, AsTask: c.AsTask, IsPing: c.IsPing,
		Timeout: c.Timeout, Progress: c.Progress,
	}
}

// MayHaveRun reports whether any attempt may have reached the server.
func (c *Call) MayHaveRun() bool { return c.mayHaveRun }

// HideSecrets returns an error that quotes the call's answer, without the
// credentials that the call was sent with.
func (c *Call) HideSecrets(err error) error {
	if c.secrets == nil {
		return err
	}
	return fault.Of(c.secrets.HideInFault(err, c.credentials.Header)).Err
}

// A sendFunc makes one attempt on a session.
type sendFunc func(context.Context, *Session, *transport.Attempt) (mcp.Result, error)

// Admit counts a call, and returns why it must fail at once, or nil. It lets the
// caller spend nothing on a server that is down.
func (p *Pool) Admit(c *Call) error {
	p.calls.Add(1)
	if !p.isDown.Load() || p.target.Load().HasIdentities {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.breaker.refusal(time.Now(), c.IsPing, false)
}

// Call makes the request that params stand for, within the call's timeout. The
// error is a *fault.Fault.
func (p *Pool) Call(ctx context.Context, c *Call, params mcp.Params) (mcp.Result, error) {
	if c.IsPing {
		p.mu.Lock()
		pause := p.breaker.pingDelay(time.Now())
		p.mu.Unlock()
		wait.Sleep(ctx, pause)
	}
	c.counts, c.listens = true, c.AsTask
	p.inFlight.Add(1)
	defer p.inFlight.Add(-1)
	return p.deliver(ctx, c, func(ctx context.Context, s *Session, a *transport.Attempt) (mcp.Result, error) {
		return s.client.Send(ctx, a, params)
	})
}

// deliver makes attempts at a call for as long as shouldResend says so.
func (p *Pool) deliver(ctx context.Context, c *Call, send sendFunc) (mcp.Result, error) {
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.cancel(nil)
	limit, setting, isDefault := p.target.Load().limitOf(c)
	if limit > 0 {
		c.timer.Pausable = isDefault // which guards against a silent server, and must not hurry a person
		c.timer.Start(limit, func() { c.cancel(fault.Timeout(setting, limit)) })
		defer c.timer.Stop()
		if c.Progress != nil {
			c.Progress.Extend(&c.timer)
		}
	}
	_, hasDeadline := ctx.Deadline()
	hasDeadline = hasDeadline || limit > 0

	var past resends
	for {
		if err := p.acquire(c); err != nil {
			return nil, past.explain(c.ctx, err)
		}
		s := c.session
		a := &transport.Attempt{
			Header: c.credentials.Header, Progress: c.Progress, Timer: &c.timer, HasDeadline: hasDeadline,
			AllPages: true, SkipCache: c.SkipCache, KeepRaw: c.KeepRaw, FollowsTasks: true, WantsTask: c.AsTask,
		}
		res, err := c.attempt(a, send)
		c.mayHaveRun = c.mayHaveRun || a.MayHaveRun()
		if err == nil {
			c.secrets = s.client.Link.Secrets
			return res, nil
		}
		if c.ctx.Err() != nil || !past.shouldResend(fault.Of(err), a.MayHaveRun(), c.Idempotent) {
			return nil, past.explain(c.ctx, err)
		}
		s.log.DebugContext(c.ctx, "resending an MCP call", "cause", err)
	}
}

// resends records why a call has been resent so far.
type resends struct {
	sessionOver, headersLearned, tokenRenewed bool
	lostAnswer                                *fault.Fault
}

// shouldResend is the one place that decides whether a failed call is sent again.
// Each reason counts once.
func (r *resends) shouldResend(f *fault.Fault, mayHaveRun, idempotent bool) bool {
	switch {
	case !mayHaveRun && (f.EndsSession() || f.Kind == fault.Stale) && !r.sessionOver:
		// The session was over before the call got there. A new one will take it.
		r.sessionOver = true
	case !mayHaveRun && f.HeadersLearned && !r.headersLearned:
		// A gateway wanted headers that the tool's schema has now told us of.
		r.headersLearned = true
	case !mayHaveRun && f.TokenRenewed && !r.tokenRenewed:
		// The refusal looked like an answer, but turned out to be none.
		r.tokenRenewed = true
	case mayHaveRun && idempotent && (lostTheAnswer(f) || f.TokenRenewed) && r.lostAnswer == nil:
		// The call may have run, and the caller has said that twice is harmless.
		r.lostAnswer = f
	default:
		return false
	}
	return true
}

// lostTheAnswer leaves out the failures that would only happen again, such as a
// reply that is too large.
func lostTheAnswer(f *fault.Fault) bool {
	return f.Kind == fault.Dropped || f.Kind == fault.Lost || f.Kind == fault.Closed || f.Kind == fault.Stale
}

// explain returns the error of a call whose last attempt failed with err. If that
// was a resend that never ran, it reports the first failure, because that attempt
// may have run.
func (r *resends) explain(ctx context.Context, err error) error {
	f := *fault.Of(err)
	if r.lostAnswer != nil && f.NotRun {
		f = *r.lostAnswer.Reworded("%w; then, on resending: %w", r.lostAnswer.Err, f.Err)
	}
	f.Cancelled = wasCancelled(ctx, &f)
	return &f
}

func wasCancelled(ctx context.Context, failure error) bool {
	return ctx.Err() != nil && !isTimeout(failure)
}

// attempt sends the call once, and gives back its session and its slot.
func (c *Call) attempt(a *transport.Attempt, send sendFunc) (mcp.Result, error) {
	s := c.session
	defer func() {
		if c.session != nil { // the result came from the cache, or a user's middleware panicked
			c.release()
		}
		if c.needsSlot() {
			<-c.target.slots
		}
	}()
	res, err := send(c.ctx, s, a)
	if err == nil {
		if sent, _ := a.Latest(); sent {
			c.report(nil)
		}
		return res, nil
	}
	f := *fault.Of(err)
	f.Cancelled = wasCancelled(c.ctx, &f)
	routine := f.Kind == fault.Answered || f.Cancelled || f.NotRun && (f.Kind == fault.Stale || f.Kind == fault.Closed)
	if !routine {
		s.log.WarnContext(c.ctx, "an MCP call failed", "method", a.Method, "error", &f)
	}
	c.report(&f)
	return nil, &f
}

// successor returns the way to whichever session has taken the place of s, or is about to.
// It is nil while s is in good standing. It is also nil if the server is local, because a
// new session is then with a new server.
func (s *Session) successor() client.Courier {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.state == ready || s.state == failing || s.target.IsLocal || s.target.ConnectsOnce || p.removed != nil {
		return nil
	}
	return func(ctx context.Context, send func(context.Context, *client.Client, *transport.Attempt) error) error {
		_, err := p.deliver(ctx, &Call{Timeout: -1, listens: s.handshake.Listens},
			func(ctx context.Context, next *Session, a *transport.Attempt) (mcp.Result, error) {
				return nil, send(ctx, next.client, a)
			})
		return err
	}
}

// Session connects if need be, and returns the SDK's session for the caller's identity.
func (p *Pool) Session(ctx context.Context) (*mcp.ClientSession, error) {
	c := new(Call)
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.cancel(nil)
	if err := p.acquire(c); err != nil {
		return nil, err
	}
	defer c.release()
	return c.session.client.Session, nil
}
