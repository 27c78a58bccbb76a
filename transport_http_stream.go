package clientmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	lastEventHeader = "Last-Event-Id"

	// How long a handshake waits for the standing stream, which some servers
	// leave without headers until they have something to say.
	standingStreamWait = 500 * time.Millisecond
)

// A relayedStream is the event stream that the SDK reads. It holds only valid
// messages, and always ends cleanly. Its last event steers the SDK, which
// resumes a stream that has given it an ID and otherwise fails that call alone.
type relayedStream struct {
	next    func() (event []byte, more bool)
	close   func()
	pending []byte
	ended   bool
}

func (s *relayedStream) Read(b []byte) (int, error) {
	for len(s.pending) == 0 {
		if s.ended {
			return 0, io.EOF
		}
		event, more := s.next()
		s.pending, s.ended = event, !more
	}
	n := copy(b, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *relayedStream) Close() error {
	s.close()
	return nil
}

func dataEvent(data []byte) []byte { return fmt.Appendf(nil, "data: %s\n\n", data) }

func resumeEvent(lastID string, pause time.Duration) []byte {
	return fmt.Appendf(nil, "id: %s\nretry: %d\n\n", lastID, max(pause.Milliseconds(), 10))
}

// requestEvent returns the event for a request or notification, and nil for
// anything else.
func requestEvent(msg jsonrpc.Message) []byte {
	if req, ok := msg.(*jsonrpc.Request); ok {
		if data := wire.Append(nil, req); wire.Valid(data) {
			return dataEvent(data)
		}
	}
	return nil
}

// callStream relays the stream that answers x, resumed from lastID if that is set.
func (g *httpGuard) callStream(x *exchange, reply *httpx.Reply, lastID string) *relayedStream {
	events := wire.NewEventReader(reply.Body, g.policy.MaxMessageBytes)
	events.LastID = lastID
	id, opened := x.requestID(), time.Now()
	s := &relayedStream{close: reply.Close}
	s.next = func() ([]byte, bool) {
		event, err := events.Next()
		if err != nil {
			f := brokenBody(err)
			useful := events.LastID != lastID || time.Since(opened) >= healthyStream
			if f.Kind == fault.Dropped && events.LastID != "" && useful && !reply.Cancelled() {
				return resumeEvent(events.LastID, cmp.Or(events.Retry, firstReopenPause)), false
			}
			x.fail(f)
			return nil, false
		}
		msg := event.Message()
		answer, ok := msg.(*jsonrpc.Response)
		if !ok || answer.ID != id {
			return requestEvent(msg), true
		}
		// The call is about to return and cancel its context. The stream may take
		// a moment longer to end, and only then can its connection be reused.
		reply.Detach()
		s.close = reply.Drain
		data, f := encodeForSDK(x.answer(answer))
		if f != nil {
			x.fail(f)
			return nil, false
		}
		return dataEvent(data), false
	}
	return s
}

// get opens a stream. It cannot fail, since the SDK would end the session.
func (g *httpGuard) get(req *http.Request) *relayedStream {
	x := exchangeIn(req.Context())
	if x == nil {
		return g.standing.open(g, req)
	}
	reply, f := g.openStream(req)
	if f == nil {
		return g.callStream(x, reply, req.Header.Get(lastEventHeader))
	}
	x.fail(&fault.Fault{Kind: fault.Dropped, Err: fmt.Errorf("the reply was cut off, and resuming it failed: %w", f.Err)})
	return &relayedStream{ended: true, close: func() {}}
}

func (g *httpGuard) openStream(req *http.Request) (*httpx.Reply, *fault.Fault) {
	reply, f := g.client.Do(req.Context(), httpx.Request{Method: http.MethodGet, Header: req.Header})
	switch {
	case f != nil:
		return nil, f
	case reply.OK() && reply.IsEventStream():
		return reply, nil
	case exchangeIn(req.Context()) == nil && !g.standing.worked:
		// Servers without a standing stream say so with a 404 or 400 too.
		return nil, reply.Judge(jsonrpc.ID{}, false, g.policy.MaxMessageBytes).Fault
	}
	return nil, g.judge(req, jsonrpc.ID{}, reply).Fault
}

// A standingStream brings the messages that answer no request. It is reopened
// for as long as the session lasts, where the SDK would give up on the session
// at the sixth drop.
type standingStream struct {
	tried, worked bool
	pauses        reopening
}

func (st *standingStream) open(g *httpGuard, req *http.Request) *relayedStream {
	st.pauses.opened()
	dial := sync.OnceValues(func() (*httpx.Reply, *fault.Fault) { return g.openStream(req) })
	if !st.tried {
		st.tried = true
		ctx, cancel := context.WithTimeout(req.Context(), standingStreamWait)
		defer cancel()
		finishes(ctx, func() { _, _ = dial() })
	}
	var events *wire.EventReader
	s := &relayedStream{close: func() {}}
	s.next = func() ([]byte, bool) {
		reply, f := dial()
		if f != nil {
			return st.afterRefusal(g, req, f), false
		}
		if events == nil {
			st.worked, s.close = true, reply.Close
			events = wire.NewEventReader(reply.Body, g.policy.MaxMessageBytes)
			events.LastID = req.Header.Get(lastEventHeader)
		}
		event, err := events.Next()
		if err == nil {
			st.pauses.pause = 0
			return requestEvent(event.Message()), true
		}
		if errors.Is(err, wire.ErrTooLarge) {
			g.log.Warn("dropped a message from an MCP server", "error", err)
			events.LastID = "" // or it would be replayed
		}
		return resumeEvent(events.LastID, cmp.Or(events.Retry, st.pauses.next())), false
	}
	return s
}

func (st *standingStream) afterRefusal(g *httpGuard, req *http.Request, f *fault.Fault) []byte {
	lastID := req.Header.Get(lastEventHeader)
	switch f.Status {
	case http.StatusOK, http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable:
		if !st.worked || g.link.ended() != nil {
			<-req.Context().Done() // there is no stream to be had in this session
		}
		lastID = "" // perhaps the server cannot replay from there
	}
	return resumeEvent(lastID, st.pauses.next())
}
