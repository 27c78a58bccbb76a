package pool

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	checkSpacing = time.Second // between the checks of a session that is ready

	// While a server is silent it is asked again after pauses that double. One of
	// the requests is a listing, because some servers ignore pings.
	firstProbePause = 300 * time.Millisecond
	maxProbes       = 8
	listingProbe    = 3
	// A connection is dead if it stays silent for this long after a new one has worked.
	connectionGrace = time.Second
)

// check is the procedure that finds out whether the trouble of some calls belongs
// to their tools, to the connections, to the session or to the server. It goes by
// what works, and never by how a refusal is worded.
func (r *recovery) check() (*Session, error) {
	s := r.session
	if !r.awaitTurn() {
		return nil, nil
	}
	pingErr := r.reach()
	s.pool.mu.Lock()
	s.pool.unansweredChecks = 0
	if pingErr == nil && s.recovery == r {
		s.reviveLocked() // calls do not wait for the rest of the check
	}
	s.pool.unlock()

	listErr := pingErr
	switch {
	case s.target.IsLocal: // whatever it says is its own answer
		if link := s.client.Link; isSilence(pingErr) {
			link.End(link.Explain(fault.New(fault.Lost, "the server sent nothing like an answer for %v", s.target.Policy.ConnectTimeout)))
		}
		return nil, nil
	case fault.Of(pingErr).Kind == fault.Unreachable:
		return nil, pingErr
	case !isTimeout(pingErr): // some servers answer a ping for a session that they do not know
		listErr = r.ask(s, s.listRequest())
	}
	if listErr == nil || isTimeout(listErr) && !isSilence(listErr) {
		return nil, nil
	}
	ping := r.ping()
	r.cause = listErr
	return r.compare(ping, pingErr == nil)
}

// awaitTurn spaces the checks of a session that is ready. The breaker spaces the others.
func (r *recovery) awaitTurn() bool {
	s := r.session
	s.pool.mu.Lock()
	pause := checkSpacing - time.Since(s.lastCheck)
	mustWait := s.state == ready && pause > 0
	s.pool.mu.Unlock()
	return !mustWait || wait.Sleep(s.ctx, pause)
}

// compare tries a new session beside one that cannot list. The old one has the last
// word, because the server may have come back or caught up with its work meanwhile.
func (r *recovery) compare(ping mcp.Params, answersPings bool) (*Session, error) {
	s, start := r.session, time.Now()
	test := s.listRequest()
	next, err := r.openTrial(false)
	switch {
	case err != nil:
	case !answersPings && r.ask(next, ping) == nil:
		test = ping // enough to tell them apart, and a list may be slow
	default:
		err = r.ask(next, next.listRequest())
	}

	switch {
	case isOutage(err):
	case isSilence(r.cause) && r.askBriefly(test, start) == nil, !isSilence(r.cause) && r.ask(s, test) == nil:
		return nil, nil
	case err == nil:
		return next, nil
	case next != nil:
		return nil, nil // a new manager would do no better
	}
	if answersPings {
		return nil, nil
	}
	down := *fault.Of(err)
	down.RetryAfter = max(down.RetryAfter, fault.Of(r.cause).RetryAfter)
	return nil, &down
}

// isSilence reports whether a request timed out while the session answered nothing else.
func isSilence(err error) bool { return isTimeout(err) && fault.Of(err).Silent }

func isOutage(err error) bool { return fault.Of(err).IsTemporary() || isTimeout(err) }

// reach pings the server until it replies, and returns the first reply's error. It
// drops the network connections if they fail where a new one works.
func (r *recovery) reach() error {
	s, ping := r.session, r.ping()
	err := r.outwaitSilence()
	// A balancer may keep a connection on a replica that is broken.
	if f := fault.Of(err); f.Kind != fault.Dropped || f.Status < http.StatusBadGateway {
		return err
	}
	ctx, cancel := r.withPatience()
	defer cancel()
	if r.send(ctx, s, ping, true) != nil {
		return err
	}
	if r.send(ctx, s, ping, false) != nil {
		s.client.Link.DropConnections()
	}
	return nil
}

// outwaitSilence sends a ping the way that calls go, and further probes on new
// connections for as long as none has a reply. The others are left to be answered.
func (r *recovery) outwaitSilence() error {
	type reply struct {
		probe int
		err   error
		took  time.Duration
	}
	s, replies, usualReplied := r.session, make(chan reply, maxProbes), make(chan struct{})
	ctx, cancel := r.withPatience()
	var probes sync.WaitGroup
	defer s.tasks.Go(func() {
		probes.Wait()
		cancel()
	})
	for n := 0; ; n++ {
		request, start := r.ping(), time.Now()
		if n == listingProbe {
			request = s.listRequest()
		}
		probes.Go(func() {
			err := r.send(ctx, s, request, n > 0)
			if n == 0 {
				close(usualReplied)
			}
			replies <- reply{n, err, time.Since(start)}
		})
		var again <-chan time.Time
		if n+1 < maxProbes {
			again = time.After(firstProbePause << n)
		}
		select {
		case <-again:
		case first := <-replies:
			if f := fault.Of(first.err); first.probe != listingProbe && (first.err == nil || f.Status != 0 && !f.IsTemporary()) {
				select {
				case <-usualReplied:
				case <-time.After(connectionGrace + first.took):
					s.client.Link.DropConnections()
				}
			}
			return first.err
		}
	}
}

// withPatience returns the context for a request of a check. Silence may mean that
// the server is busy, so it lasts for ConnectTimeout, and then until the calls that
// were running at the start of the check have ended.
func (r *recovery) withPatience() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(r.session.ctx)
	limit := r.session.target.Policy.ConnectTimeout
	if limit < 0 {
		return ctx, func() { cancel(nil) }
	}
	timer := time.AfterFunc(limit, func() {
		for _, call := range r.earlier {
			wait.ForClose(ctx, call.Done())
		}
		cancel(fault.Timeout("ConnectTimeout", limit))
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

func (r *recovery) ask(s *Session, request mcp.Params) error {
	ctx, cancel := r.withPatience()
	defer cancel()
	return r.send(ctx, s, request, false)
}

// askBriefly asks a session that has had its chance, of a server that has been
// replying since start.
func (r *recovery) askBriefly(request mcp.Params, start time.Time) error {
	ctx, cancel := context.WithTimeout(r.session.ctx, 2*time.Second+2*time.Since(start))
	defer cancel()
	return r.send(ctx, r.session, request, false)
}

func (r *recovery) send(ctx context.Context, s *Session, request mcp.Params, onNewConnection bool) error {
	_, err := s.client.Send(ctx, &transport.Attempt{
		Header: r.credentials.Header, Background: true, NewConnection: onNewConnection, SkipCache: true,
		HasDeadline: s.target.Policy.ConnectTimeout >= 0,
	}, request)
	return err
}

// ping returns the request that shows whether the server is there. On the stateless
// protocol a ping is server/discover, which servers take for a new client. So it is
// sent only to one that was down, when calls wait for the quickest sign of life.
func (r *recovery) ping() mcp.Params {
	if r.cause != nil && transport.IsStateless(r.session.client.Version()) {
		return r.session.listRequest()
	}
	return new(mcp.PingParams)
}

// listRequest returns a request that changes nothing, and that only a session in
// working order gets an answer to: the first page of a list that the server offers.
func (s *Session) listRequest() mcp.Params {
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
