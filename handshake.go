package clientmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

const (
	initializeVersion = "2025-11-25" // the last that opens with initialize
	statelessVersion  = "2026-07-28" // the first that opens with server/discover

	methodInitialize = "initialize"
	methodDiscover   = "server/discover"
	methodPing       = "ping"
)

// A handshake is the result of trying to connect.
type handshake struct {
	client   *mcp.ClientSession
	fault    *fault.Fault
	timedOut bool
	refused  bool // the server objected to the handshake itself
}

// connect makes one attempt, in up to two handshakes.
//
// By default it opens with initialize, though the SDK and the specification
// open with server/discover: that probe hangs or kills some older servers.
func (s *session) connect() handshake {
	limit := s.target.policy.ConnectTimeout
	ctx, stopTimer := expiring(s.ctx, limit)
	defer stopTimer()

	version := cmp.Or(s.target.entry.ProtocolVersion, initializeVersion)
	if version >= statelessVersion {
		// The SDK falls back by itself if the server answers the probe. One that
		// hangs or exits needs a new connection, which a given pair cannot have.
		if s.target.given != nil {
			return s.shake(ctx, version, -1)
		}
		h := s.shake(ctx, version, limit>>1) // half, and still negative if off
		if h.fault == nil || ctx.Err() != nil || !h.timedOut && h.fault.Kind != fault.Lost {
			return h
		}
		return s.shake(ctx, initializeVersion, -1)
	}

	start := time.Now()
	h := s.shake(ctx, version, -1)
	if !h.refused {
		return h
	}
	// The server is up, so silence now means that it ignores the probe.
	if second := s.shake(ctx, statelessVersion, 2*time.Since(start)+3*time.Second); second.fault == nil {
		return second
	}
	return h
}

func isRefusal(f *fault.Fault) bool {
	notAboutIt := []int{
		http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusTooManyRequests,
	}
	return (f.Kind == fault.Answered || f.Status/100 == 4) && !slices.Contains(notAboutIt, f.Status)
}

// expiring returns a context that ends after limit, unless that is negative or
// stop is called first. It then lasts as long as its parent, since transports
// may hold on to the context that they were connected with.
func expiring(parent context.Context, limit time.Duration) (ctx context.Context, stop func() bool) {
	if limit < 0 {
		return parent, func() bool { return true }
	}
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, time.AfterFunc(limit, func() { cancel(timeoutError{"ConnectTimeout", limit}) }).Stop
}

// shake makes one handshake, on a new link.
func (s *session) shake(ctx context.Context, version string, limit time.Duration) handshake {
	ctx, stopTimer := expiring(ctx, limit)
	defer stopTimer()
	client, err := s.initialize(ctx, version)
	switch {
	case err == nil:
		return handshake{client: client}
	case ctx.Err() != nil:
		f := s.link.explainSilence(interrupted(ctx, "no answer to the handshake: "))
		return handshake{fault: f, timedOut: errors.Is(f, context.DeadlineExceeded)}
	}
	f := *fault.From(err, fault.Other)
	refused := isRefusal(&f)
	if f.Kind == fault.Answered { // to the handshake, not to anyone's call
		f.Kind, f.Err = fault.Other, fmt.Errorf("the server refused the handshake: %w", f.Err)
	}
	return handshake{fault: &f, refused: refused}
}

func (s *session) initialize(ctx context.Context, version string) (*mcp.ClientSession, error) {
	if err := s.relink(ctx); err != nil {
		return nil, err
	}
	// Connect can outlast ctx: it waits for a foreign transport, and after a
	// failure for its own Close. Closing the link frees it.
	type result struct {
		client *mcp.ClientSession
		err    error
	}
	results, l := make(chan result), s.link
	s.tasks.Go(func() {
		client, err := s.newClient(l).Connect(ctx, l, &mcp.ClientSessionOptions{ProtocolVersion: version})
		select {
		case results <- result{client, err}:
		case <-ctx.Done():
			if client != nil {
				_ = client.Close()
			}
		}
	})
	select {
	case r := <-results:
		return r.client, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// relink gives s a link for a new handshake. A given pair cannot be opened
// twice, so its link serves both.
func (s *session) relink(ctx context.Context) error {
	if old := s.link; old != nil {
		if s.target.given != nil {
			return nil
		}
		if !finishes(ctx, old.close) {
			return ctx.Err()
		}
	}
	l, err := s.target.open(ctx, s.log)
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.link = l
	return err
}
