package streamable

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	// The stream stays open this long after the last call. It cannot stay for
	// good, because an httptest.Server does not close while a request is open.
	lingerTime = time.Second
	// Some servers send a stream's headers only with its first event, so nobody
	// waits longer than this for it to open.
	openingTime = 500 * time.Millisecond
	// A session's first call waits this long, so that the GET gets there first.
	firstOpeningTime = 100 * time.Millisecond

	// Each stream takes a connection. Once an origin has this many, a further one
	// opens only when its session has been busy for lateOpening. Thousands of
	// sessions that each make a quick call then need no more than a few.
	maxEagerStreams = 8
	lateOpening     = 20 * time.Millisecond
)

// A standingStream brings the messages that belong to no request: pings, changes,
// and the progress of some servers. It is open while the session is in use or
// someone holds it, and is reopened however it ends.
type standingStream struct {
	conn   *Conn
	ctx    context.Context // ends when the Conn closes
	cancel context.CancelFunc
	wanted chan struct{} // signals that the stream may be needed

	mu        sync.Mutex
	calls     int // running now
	lastCall  time.Time
	inUse     bool // calls want the stream
	holds     int
	timer     *time.Timer // reviews inUse; nil when there is nothing to review
	refused   bool
	interrupt context.CancelFunc // ends the current GET, or the pause before it
	settled   chan struct{}      // closed when the stream is open, or not worth waiting for

	// Only receive uses these.
	at      position
	current context.Context // of the current GET
	reply   *httpx.Reply
	events  *wire.EventReader
	backlog []jsonrpc.Message
	pause   time.Duration // before the next GET
	worked  bool          // the server has granted the stream before
	fresh   bool          // it has just opened, and nobody has been told
}

func newStandingStream(c *Conn) *standingStream {
	s := &standingStream{conn: c, wanted: make(chan struct{}, 1), settled: make(chan struct{}), interrupt: func() {}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// beginUse is called when a call starts. It may wait briefly for the stream.
func (s *standingStream) beginUse(ctx context.Context, wantsProgress bool) {
	var patience time.Duration
	if wantsProgress {
		patience = openingTime
	}
	s.mu.Lock()
	s.calls++
	switch {
	case s.inUse:
	case s.refused || s.ctx.Err() != nil || !s.conn.http.HasSpareConnection():
		patience = 0
	case wantsProgress || s.conn.http.Streams().Load() < maxEagerStreams:
		if s.lastCall.IsZero() {
			patience = max(patience, firstOpeningTime)
		}
		s.setInUseLocked(true)
	case s.timer == nil:
		s.reviewAfterLocked(lateOpening)
	}
	settled := s.settled
	s.mu.Unlock()
	awaitOpening(ctx, settled, patience)
}

func (s *standingStream) endUse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls--; s.calls == 0 && s.inUse {
		s.lastCall = time.Now()
	}
}

func (s *standingStream) setInUseLocked(inUse bool) {
	if s.inUse = inUse; inUse {
		s.conn.http.Streams().Add(1)
		s.reviewAfterLocked(lingerTime)
		wait.Signal(s.wanted)
	} else {
		s.conn.http.Streams().Add(-1)
		s.closeIfUnwantedLocked()
	}
}

func (s *standingStream) reviewAfterLocked(d time.Duration) {
	if s.timer == nil {
		s.timer = time.AfterFunc(d, s.review)
	} else {
		s.timer.Reset(d)
	}
}

// review opens the stream for a session that has stayed busy, and closes it for
// one that has been unused for lingerTime.
func (s *standingStream) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := lingerTime - time.Since(s.lastCall)
	switch {
	case s.ctx.Err() != nil:
	case s.calls > 0 && !s.inUse:
		s.setInUseLocked(true)
	case s.calls > 0:
		s.reviewAfterLocked(lingerTime)
	case s.inUse && left > 0:
		s.reviewAfterLocked(left)
	case s.inUse:
		s.setInUseLocked(false)
		fallthrough
	default:
		s.timer = nil
	}
}

// hold keeps the stream open until release is called, and waits briefly for it.
func (s *standingStream) hold(ctx context.Context) (release func()) {
	s.mu.Lock()
	s.holds++
	settled := s.settled
	s.mu.Unlock()
	wait.Signal(s.wanted)
	awaitOpening(ctx, settled, openingTime)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.holds--
		s.closeIfUnwantedLocked()
	}
}

func awaitOpening(ctx context.Context, settled <-chan struct{}, patience time.Duration) {
	if patience > 0 && !wait.IsClosed(settled) {
		ctx, cancel := context.WithTimeout(ctx, wait.AtMostHalf(ctx, patience))
		defer cancel()
		wait.ForClose(ctx, settled)
	}
}

func (s *standingStream) closeIfUnwantedLocked() {
	if s.inUse || s.holds > 0 || s.refused {
		return
	}
	s.interrupt()
	if wait.IsClosed(s.settled) {
		s.settled = make(chan struct{})
	}
}

// settle ends the waits for the GET that runs under ctx.
func (s *standingStream) settle(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if (ctx.Err() == nil || s.refused) && !wait.IsClosed(s.settled) {
		close(s.settled)
	}
}

func (s *standingStream) isRefused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused
}

func (s *standingStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.inUse {
		s.setInUseLocked(false)
	}
}

// receive returns the next message. It opens the stream whenever that is wanted.
func (s *standingStream) receive() (jsonrpc.Message, error) {
	for len(s.backlog) == 0 {
		if s.reply != nil {
			s.read()
		} else if err := s.open(); err != nil {
			return nil, err
		}
	}
	msg := s.backlog[0]
	s.backlog = s.backlog[1:]
	return msg, nil
}

// awaitDemand waits until the stream is wanted, and sets the context for its GET.
// It reports false if the Conn closes first.
func (s *standingStream) awaitDemand() bool {
	for s.ctx.Err() == nil {
		s.mu.Lock()
		s.interrupt()
		wanted := (s.inUse || s.holds > 0) && !s.refused
		if wanted {
			s.current, s.interrupt = context.WithCancel(s.ctx)
		}
		s.mu.Unlock()
		if wanted {
			return true
		}
		select {
		case <-s.wanted:
		case <-s.ctx.Done():
		}
	}
	return false
}

// open makes one attempt to open the stream. Whether that succeeds or fails,
// whoever holds the stream is told of the gap, so that they look for themselves.
func (s *standingStream) open() error {
	if !s.awaitDemand() {
		return transport.ErrClosed
	}
	ctx, pause := s.current, s.pause
	if s.pause = 0; pause > 0 && !wait.Sleep(ctx, pause) {
		return nil
	}
	defer time.AfterFunc(openingTime, func() { s.settle(ctx) }).Stop()
	reply, err := s.conn.get(ctx, httpx.Request{Identity: s.conn.settings.Headers.Last(), IsStream: true}, s.at.lastID)
	s.mu.Lock()
	held := s.holds > 0
	s.mu.Unlock()
	switch {
	case err == nil:
		s.reply, s.worked, s.fresh = reply, true, true
		s.events = s.at.open(reply, s.conn.settings.MaxMessageBytes, s.conn.settings.Trail.Skip)
		s.at.pacer.Opened()
	case ctx.Err() != nil:
		return nil
	case held && s.worked && (fault.Of(err).Kind == fault.Stale || fault.Of(err).Status == http.StatusMethodNotAllowed):
		// A 405 after a stream that worked comes from another server than the session's.
		s.conn.forgotten.Store(true)
		return fault.New(fault.Stale, "reopening the standing stream: %w", fault.Of(err).Err)
	default:
		s.noteFailure(fault.Of(err))
		s.settle(ctx)
	}
	if held {
		return transport.ErrGap
	}
	return nil
}

// noteFailure decides whether to ask for the stream again. Servers without one
// refuse it with all sorts of statuses, a 404 and a 400 among them.
func (s *standingStream) noteFailure(f *fault.Fault) {
	s.conn.settings.Log.Debug("cannot open the standing stream of an MCP server", "error", f)
	s.pause = s.at.pause(f)
	switch {
	case f.IsTemporary() || f.Status == 0 || f.Status == http.StatusUnauthorized:
	case f.RefusesCredentials() && s.conn.settings.Headers.Last() != nil: // the identity's next ones may do
	case s.at.lastID != "":
		s.at.lastID = "" // perhaps the server cannot replay from there
	case !s.worked || f.Status == http.StatusMethodNotAllowed:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refused = true
	}
}

// read reads one event into the backlog, or finds that the stream has ended.
func (s *standingStream) read() {
	if s.fresh { // only now, so that the gap is reported before anyone goes ahead
		s.fresh = false
		s.settle(s.current)
	}
	trail := s.conn.settings.Trail
	event, err := s.events.Next()
	if err == nil {
		trail.Hear()
		if s.backlog = event.Messages(); !holdsRequest(s.backlog) {
			trail.Skip(event.Data)
		}
		return
	}
	s.at.advance(s.events)
	if errors.Is(err, wire.ErrTooLarge) {
		s.conn.settings.Log.Warn("dropped a message from an MCP server", "error", err)
		s.at.lastID = "" // or it would be replayed
	}
	if s.current.Err() == nil {
		s.pause = s.at.pause(nil)
	}
	s.reply.Close()
	s.reply, s.events = nil, nil
}

func holdsRequest(messages []jsonrpc.Message) bool {
	return slices.ContainsFunc(messages, func(msg jsonrpc.Message) bool {
		_, ok := msg.(*jsonrpc.Request)
		return ok
	})
}
