package pool

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	// A check first tries the network connections that calls use. It gives them up
	// after this long, or sooner if they have already been silent.
	pooledTime       = 2 * time.Second
	silentPooledTime = 300 * time.Millisecond
	// A slower session is compared with a new one, which takes nothing from it.
	longestProbe = 5 * time.Second
)

// A grade is how well a session does.
type grade int

const (
	failing  grade = iota
	pingable       // it answers a ping, which some servers do for a session that they do not know
	working
)

// check finds out whether the trouble of some calls belongs to their tools, to the
// session or to the server. It returns a session that does better than s, or why
// the server is down, or neither if nothing should change.
//
// It goes by what works, and never by how a refusal is worded.
func (s *Session) check(ctx context.Context, r *recovery) (*Session, error) {
	limit := s.target.Policy.ConnectTimeout
	if limit >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fault.Timeout("ConnectTimeout", limit))
		defer cancel()
	}
	probeTime := longestProbe
	if limit >= 0 {
		probeTime = min(probeTime, limit/4)
	}

	if r.cause != nil {
		pooled := pooledTime
		if r.cause.Silent {
			pooled = silentPooledTime
		}
		if s.sendHarmless(ctx, min(pooled, probeTime/2), s.harmlessRequest()) == nil {
			return nil, nil
		}
	}
	s.client.Link.RenewConnections()
	current, currentErr := s.probe(ctx, probeTime)
	if current == working {
		return nil, nil
	} else if fault.Of(currentErr).Kind == fault.Unreachable {
		return nil, currentErr
	}

	start, candidate := time.Now(), failing
	next, nextErr := s.openReplacement(ctx, r)
	if nextErr == nil {
		candidate, nextErr = next.probe(ctx, max(probeTime, 4*time.Since(start)))
	}
	if serverIsUp := candidate > failing || !isOutage(nextErr); serverIsUp {
		// It may have come back, or caught up with its work, only after the first probe.
		again, _ := s.probe(ctx, min(probeTime, time.Second)+2*time.Since(start))
		current = max(current, again)
	}
	if candidate > current {
		return next, nil
	}
	next.discard()
	if current > failing || next != nil && !isOutage(nextErr) {
		return nil, nil // a new manager would do no better
	}
	down := *fault.Of(nextErr)
	down.RetryAfter = max(down.RetryAfter, fault.Of(currentErr).RetryAfter)
	return nil, &down
}

func isOutage(err error) bool {
	return fault.Of(err).IsTemporary() || errors.Is(err, context.DeadlineExceeded)
}

// renew opens a session in place of one that is stale, or that cannot bring the
// notifications that a watch needs. Its results are those of check.
func (s *Session) renew(ctx context.Context, r *recovery) (*Session, error) {
	if r.stale && r.distrustBlame {
		if current, _ := s.probe(ctx, longestProbe); current == working {
			return nil, nil // the words came from one tool
		}
	}
	next, err := s.openReplacement(ctx, r)
	if err != nil && r.stale && !isOutage(err) {
		// Some servers grant one session in their whole life.
		if current, _ := s.probe(ctx, longestProbe); current == working {
			return nil, nil
		}
	}
	return next, err
}

// checkForSilence ends a local session if the server sends nothing at all for
// ConnectTimeout. Any reply will do, even an error or noise.
func (s *Session) checkForSilence(ctx context.Context) {
	link, limit := s.client.Link, s.target.Policy.ConnectTimeout
	request := mcp.Params(new(mcp.PingParams))
	if transport.IsStateless(s.client.Version()) { // which has no ping
		request = s.harmlessRequest()
	}
	err := s.sendHarmless(ctx, limit, request)
	if errors.Is(err, context.DeadlineExceeded) && fault.Of(err).Silent {
		link.End(link.Explain(fault.New(fault.Lost, "the server sent nothing for %v", limit)))
	}
}

// probe grades s within limit. Unless it is working, the error says why.
func (s *Session) probe(ctx context.Context, limit time.Duration) (grade, error) {
	request := s.harmlessRequest()
	_, isPing := request.(*mcp.PingParams)
	if !isPing {
		limit /= 2
	}
	err := s.sendHarmless(ctx, limit, request)
	if err == nil {
		return working, nil
	}
	f := fault.Of(err)
	if isPing || f.Kind == fault.Unreachable || f.RetryAfter > 0 || s.sendHarmless(ctx, limit, new(mcp.PingParams)) != nil {
		return failing, err
	}
	// The first request may only have met a dead connection of a user's transport.
	if f.Silent && s.sendHarmless(ctx, limit, request) == nil {
		return working, nil
	}
	return pingable, err
}

// harmlessRequest returns a request that changes nothing, and that only a session
// in working order gets an answer to: the first page of a list that the server offers.
func (s *Session) harmlessRequest() mcp.Params {
	switch offered := s.client.Capabilities(); {
	case offered.Tools != nil:
		return new(mcp.ListToolsParams)
	case offered.Prompts != nil:
		return new(mcp.ListPromptsParams)
	case offered.Resources != nil:
		return new(mcp.ListResourcesParams)
	}
	return new(mcp.PingParams)
}

// sendHarmless makes a request of the library's own, which is no use of the session.
func (s *Session) sendHarmless(ctx context.Context, limit time.Duration, params mcp.Params) error {
	ctx, cancel := wait.WithLimit(ctx, limit)
	defer cancel()
	_, err := s.client.Send(ctx, &transport.Attempt{Background: true, HasDeadline: limit >= 0, SkipCache: true}, params)
	return err
}

// openReplacement connects a session that no call uses yet.
func (s *Session) openReplacement(ctx context.Context, r *recovery) (*Session, error) {
	p := s.pool
	p.mu.Lock()
	if s.isRetired() {
		p.mu.Unlock()
		return nil, errReplaced
	}
	next := p.startSessionLocked(s.identity, r.credentials, r.listens)
	r.candidate = next
	p.mu.Unlock()

	if !wait.ForClose(ctx, next.handshake.done) {
		defer next.discard()
		return nil, next.explainWait(ctx)
	}
	if err := next.handshake.err; err != nil {
		return nil, err
	}
	return next, nil
}

// discard retires a session that was only tried out. s may be nil.
func (s *Session) discard() {
	if s == nil {
		return
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s != s.identity.current { // it has taken over if the one before ended meanwhile
		s.retireLocked(errReplaced)
	}
}
