package clientmanager

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// A session is one connection to a server, from the attempt to make it until it
// has stopped. One goroutine, run, owns it throughout.
type session struct {
	server *server
	target *target
	log    *slog.Logger

	ctx    context.Context // ending it cancels the attempt or the running calls
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup // what run has started

	ready   chan struct{} // closed when client is set, or the attempt is over
	drained chan struct{} // closed when it is retired and has no users
	done    chan struct{} // closed when it has stopped
	suspect chan struct{} // a call timed out

	// Guarded by the server's mu. Once ready is closed, link and client are fixed.
	link     *link
	client   *mcp.ClientSession
	users    int
	lastUsed time.Time
	answered bool
	retired  bool
	why      *fault.Fault // it was retired
}

func newSession(srv *server) *session {
	s := &session{
		server: srv, target: srv.target,
		ready: make(chan struct{}), drained: make(chan struct{}), done: make(chan struct{}),
		suspect: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancelCause(srv.manager.ctx)
	return s
}

func (s *session) run() {
	defer close(s.done)
	defer s.server.forget(s)
	s.log = s.server.manager.log.With("server", s.server.name)

	h := s.connect()
	switch {
	case h.fault == nil:
		s.log.Debug("connected to an MCP server", "protocol", h.client.InitializeResult().ProtocolVersion)
	case s.ctx.Err() == nil:
		s.log.Warn("cannot connect to an MCP server", "error", h.fault)
	}
	s.server.settle(s, h)
	if s.client != nil {
		s.serve()
	}
	s.stop(h.client)
}

// await waits for the attempt to connect, which goes on if ctx ends.
func (s *session) await(ctx context.Context) *fault.Fault {
	if !isClosed(s.ready) && !closes(ctx, s.ready) {
		s.server.mu.Lock()
		l := s.link
		s.server.mu.Unlock()
		return l.explainSilence(interrupted(ctx, "waiting to connect: ")).WithNotRun(true)
	}
	if s.client == nil {
		return s.why
	}
	return nil
}

// cancelWithSession calls cancel if the session's context ends before stop is called.
func (s *session) cancelWithSession(cancel context.CancelCauseFunc) (stop func() bool) {
	if s.ctx.Err() != nil {
		cancel(context.Cause(s.ctx))
	}
	return context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })
}

// serve watches a connected session until it has no more work to do.
func (s *session) serve() {
	s.tasks.Go(func() {
		_ = s.client.Wait()
		s.link.sessionClosed()
	})

	var idle <-chan time.Time
	idleLimit := s.target.policy.IdleTimeout
	if idleLimit > 0 && s.target.given == nil { // a given pair could not be connected again
		idle = time.After(idleLimit)
	}
	var probed chan struct{} // non-nil while a probe runs
	for over := s.link.over.Done(); ; {
		select {
		case <-over:
			over = nil
			if f := s.link.ended(); f.Kind != fault.Expired {
				s.log.Warn("lost an MCP server", "error", f)
			}
			s.server.review(s, 0)
		case <-idle:
			if left := s.server.review(s, idleLimit); left > 0 {
				idle = time.After(left)
			}
		case <-s.suspect:
			if s.link.heard != nil && (probed == nil || isClosed(probed)) {
				done := make(chan struct{})
				probed = done
				s.tasks.Go(func() {
					defer close(done)
					s.probe()
				})
			}
		case <-s.drained:
			return
		case <-s.ctx.Done():
			// Let the cancelled calls return, so that the server hears of them.
			ctx, cancel := within(context.Background(), s.target.policy.StopTimeout)
			defer cancel()
			closes(ctx, s.drained)
			return
		}
	}
}

// probe ends the link if the child sends nothing at all for ConnectTimeout. Any
// reply will do, even an error or noise.
func (s *session) probe() {
	limit := s.target.policy.ConnectTimeout
	ctx, cancel := within(s.ctx, limit)
	defer cancel()
	before, x := s.link.heard(), &exchange{isProbe: true}
	if s.client.InitializeResult().ProtocolVersion >= statelessVersion {
		_, _ = s.client.Discover(x.attach(ctx, methodDiscover), nil)
	} else {
		_ = s.client.Ping(x.attach(ctx, methodPing), nil)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && s.link.heard() == before {
		s.link.end(s.link.explainSilence(fault.New(fault.Lost, "the process sent nothing for %v", limit)))
	}
}

// stop releases everything. The SDK's Close waits for users' handlers, which may
// ignore cancellation, so that wait is bounded.
func (s *session) stop(client *mcp.ClientSession) {
	if s.link != nil {
		s.link.close()
	}
	s.cancel(nil)
	if client != nil {
		s.tasks.Go(func() { _ = client.Close() })
	}
	if !finishesWithin(s.target.policy.StopTimeout, s.tasks.Wait) {
		s.log.Warn("a handler or transport of an MCP server ignores cancellation")
	}
	s.log.Debug("disconnected from an MCP server")
}
