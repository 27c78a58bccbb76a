package transport

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/callers"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/progress"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// An Attempt is one try at a call on one session: how to make it, and the record
// of what became of it. It may take several requests, such as the pages of a list.
//
// It travels in the context, through the SDK and the user's middleware. If they
// lose it, no proof reaches it, and so the call counts as one that may have run.
type Attempt struct {
	Method   string
	Number   int64              // the ID for its one request, if that must be known beforehand
	Header   http.Header        // of the caller's identity; nil for the latest ones
	Progress *progress.Callback // nil if the caller wants none
	Timer    *wait.Timer        // the call's limit; nil for a request that is not the pool's
	Call     *callers.Call      // set while it runs, if the client has handlers

	Background  bool // the library sends it for itself, so it is no use of the session
	IsResend    bool // its later request has failed before
	HasDeadline bool // something ends the context, even if Deadline does not say so
	AllPages    bool // a listing follows the server's cursors
	SkipCache   bool
	KeepRaw     bool // a tool's structured content may stay a json.RawMessage

	// Inner makes the request once it has passed the user's middleware. Without it, the
	// request is sent as it is.
	Inner Inner

	// OnPage, if it is set, is given the JSON of each result of a listing.
	OnPage func(json.RawMessage)

	// TTL is the ttlMs of the latest result, which is hidden from the SDK's cache.
	TTL int
	// Received is the size of its results so far, apart from a tool's.
	Received int

	first atomic.Int64 // the number of its first request, which dates its Header

	mu      sync.Mutex
	sent    int   // requests that were handed to a transport
	refused int   // those among them that provably did not run
	failure error // of the latest one
}

// An Inner is what the user's middleware wraps.
type Inner interface {
	Run(context.Context, *Attempt, mcp.Params) (mcp.Result, error)
}

// Again returns an Attempt like a, with an empty record.
func (a *Attempt) Again() *Attempt {
	return &Attempt{
		Method: a.Method, Header: a.Header, Progress: a.Progress, Timer: a.Timer, Call: a.Call, Inner: a.Inner,
		HasDeadline: a.HasDeadline, AllPages: a.AllPages, SkipCache: a.SkipCache, KeepRaw: a.KeepRaw,
	}
}

// IsUnattended reports whether the request must not ask again for a login that was declined,
// since it is sent over and over.
func (a *Attempt) IsUnattended() bool { return a.Background || a.IsResend }

// DateHeaderAs says that a's Header is as old as that of an earlier Attempt on the same Link.
func (a *Attempt) DateHeaderAs(earlier *Attempt) { a.first.Store(earlier.first.Load()) }

// The key names the Link, because a handler or middleware may use the context for a
// request to another server, which must not get this one's credentials.
type attemptKey struct{ link *Link }

// WithAttempt returns a context that carries a, for requests on l.
func (l *Link) WithAttempt(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{l}, a)
}

// AttemptIn returns the Attempt that ctx carries for l, or nil.
func (l *Link) AttemptIn(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{l}).(*Attempt)
	return a
}

// MarkSent is called before a request is written, so that a write that fails
// midway counts as possibly delivered.
func (a *Attempt) MarkSent() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent, a.failure = a.sent+1, nil
}

// MarkFailed records why the request that was last marked as sent has failed.
func (a *Attempt) MarkFailed(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = err
	if fault.Of(err).NotRun {
		a.refused++
	}
}

// Latest returns whether any request was sent, and the failure of the latest one.
func (a *Attempt) Latest() (sent bool, failure error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sent > 0, a.failure
}

// MayHaveRun reports true unless a transport has proved, for every request of the
// attempt, that it did not run.
func (a *Attempt) MayHaveRun() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.refused == 0 || a.refused < a.sent
}
