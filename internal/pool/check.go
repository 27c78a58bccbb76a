package pool

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/handshake"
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

// A way is how a request gets to the server.
type way bool

const (
	asCallsGo       way = false
	onNewConnection way = true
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
		listErr = r.ask(s, s.listRequest(), asCallsGo)
	}
	if listErr == nil || isTimeout(listErr) && !isSilence(listErr) {
		return nil, nil
	}
	r.cause = listErr
	return r.compare(pingErr == nil)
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
func (r *recovery) compare(answersPings bool) (*Session, error) {
	s, start := r.session, time.Now()
	test := s.listRequest()
	next, err := r.openTrial(handshake.Wants{})
	switch {
	case err != nil:
	case !answersPings && r.ask(next, new(mcp.PingParams), asCallsGo) == nil:
		test = new(mcp.PingParams) // enough to tell them apart, and a list may be slow
	default:
		err = r.ask(next, next.listRequest(), asCallsGo)
	}

	switch {
	case isOutage(err):
	case isSilence(r.cause) && r.askBriefly(test, start) == nil, !isSilence(r.cause) && r.ask(s, test, asCallsGo) == nil:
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
	s, ping := r.session, new(mcp.PingParams)
	err := r.outwaitSilence()
	// A balancer may keep a connection on a replica that is broken.
	if f := fault.Of(err); f.Kind != fault.Dropped || f.Status < http.StatusBadGateway {
		return err
	}
	if r.ask(s, ping, onNewConnection) != nil {
		return err
	}
	if r.ask(s, ping, asCallsGo) != nil {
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
	ctx, cancel := context.WithCancelCause(s.ctx)
	var probes sync.WaitGroup
	defer s.tasks.Go(func() {
		defer cancel(nil)
		defer s.cancelAfterPatience(cancel)()
		probes.Wait()
	})
	defer s.cancelAfterPatience(cancel)()
	for n := 0; ; n++ {
		request, start := mcp.Params(new(mcp.PingParams)), time.Now()
		if n == listingProbe {
			request = s.listRequest()
		}
		probes.Go(func() {
			err := r.send(ctx, s, request, way(n > 0))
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

// cancelAfterPatience gives the requests of a check their time. Silence may mean that
// the server is busy with a call, even another identity's. So ConnectTimeout counts
// from the end of the calls that are running now.
func (s *Session) cancelAfterPatience(cancel context.CancelCauseFunc) (stop func()) {
	limit := s.target.Policy.ConnectTimeout
	if limit < 0 {
		return func() {}
	}
	var running []context.Context
	s.pool.mu.Lock()
	for other := range s.pool.sessions {
		if other == s || !s.target.IsProcess {
			for c := range other.calls {
				running = append(running, c.ctx)
			}
		}
	}
	s.pool.mu.Unlock()
	ctx, stop := context.WithCancel(s.ctx)
	s.tasks.Go(func() {
		for _, call := range running {
			wait.ForClose(ctx, call.Done())
		}
		if wait.Sleep(ctx, limit) {
			cancel(fault.Timeout("ConnectTimeout", limit))
		}
	})
	return stop
}

func (r *recovery) ask(s *Session, request mcp.Params, by way) error {
	ctx, cancel := context.WithCancelCause(r.session.ctx)
	defer cancel(nil)
	defer r.session.cancelAfterPatience(cancel)()
	return r.send(ctx, s, request, by)
}

// askBriefly asks a session that has had its chance, of a server that has been
// replying since start.
func (r *recovery) askBriefly(request mcp.Params, start time.Time) error {
	ctx, cancel := context.WithTimeout(r.session.ctx, 2*time.Second+2*time.Since(start))
	defer cancel()
	return r.send(ctx, r.session, request, asCallsGo)
}

func (r *recovery) send(ctx context.Context, s *Session, request mcp.Params, by way) error {
	_, err := s.client.Send(ctx, &transport.Attempt{
		Header: r.credentials.Header, Background: true, NewConnection: by == onNewConnection, SkipCache: true,
		HasDeadline: s.target.Policy.ConnectTimeout >= 0,
	}, request)
	return err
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
