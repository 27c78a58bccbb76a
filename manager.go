package clientmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/serial"
)

// Options configures a [Manager]. The zero value is ready to use.
type Options struct {
	// Logger gets routine events at Debug and trouble at Warn. The default is
	// [slog.Default].
	Logger *slog.Logger
	// ClientInfo is how the manager introduces itself to servers.
	ClientInfo *mcp.Implementation
	// Policy applies to every server. An entry's non-zero fields win.
	Policy Policy
	// Interceptors wrap every call. The first is the outermost.
	Interceptors []Interceptor
	// OnStateChange is told when a server's [State] changes: in order, one
	// change at a time, with no lock held. It may call the manager, and it never
	// delays a call.
	OnStateChange func(Status)
	// MaxHops limits a chain of calls across servers; see [Propagate]. The
	// default is 8, and a negative value turns the limit off.
	MaxHops int
}

// A Manager calls tools on MCP servers by name. It connects on first use, keeps
// one session for each server, and is safe for concurrent use.
//
// A nil *Manager behaves as an empty one that refuses registrations.
type Manager struct {
	log         *slog.Logger
	clientInfo  mcp.Implementation
	policy      Policy
	maxHops     int
	intercepted Invoker               // the interceptors around invoke; nil without any
	changes     *serial.Queue[Status] // nil without OnStateChange
	watchers    sync.Map              // progress token -> *progressWatcher

	ctx      context.Context // every session's parent; ends at Close
	cancel   context.CancelCauseFunc
	calls    sync.WaitGroup // added to under mu, while not closed
	running  atomic.Int64   // the count in calls
	sessions sync.WaitGroup // their owner goroutines

	mu      sync.RWMutex
	servers map[string]*server
	added   uint64 // names ever added, which orders them
	closed  bool
}

// New returns a Manager with no servers. opts may be nil. It starts nothing.
func New(opts *Options) *Manager {
	opts = cmp.Or(opts, &Options{})
	m := &Manager{
		log:        cmp.Or(opts.Logger, slog.Default()),
		clientInfo: *cmp.Or(opts.ClientInfo, &mcp.Implementation{Name: "clientmanager", Version: "1"}),
		policy:     opts.Policy.over(defaultPolicy),
		maxHops:    cmp.Or(opts.MaxHops, 8),
		servers:    map[string]*server{},
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	if opts.OnStateChange != nil {
		m.changes = serial.New(math.MaxInt, opts.OnStateChange)
	}
	m.intercepted = m.chain(opts.Interceptors)
	return m
}

// do is the one call path. Every helper builds a Request and hands it over.
func do[R mcp.Result](ctx context.Context, m *Manager, req *Request, c *call) (none R, err error) {
	if m == nil {
		return none, classify(req, notRun(ErrNotRegistered), false)
	}
	if err := c.setMeta(ctx, req.Params); err != nil {
		return none, errorFor(req, err)
	}
	if c.onProgress != nil {
		watcher := m.watchProgress(c, req.Params)
		defer func() { watcher.stop(ctx, err == nil) }()
	}
	if m.intercepted != nil {
		return intercept[R](ctx, m, req, c)
	}
	res, err := m.invoke(ctx, req, c)
	if err != nil {
		return none, err
	}
	return res.(R), nil
}

// invoke finds the server, bounds the call, and reports how it went.
func (m *Manager) invoke(ctx context.Context, req *Request, c *call) (mcp.Result, error) {
	srv, f := m.admit(req.Server)
	if f != nil {
		return nil, classify(req, f, c.mayHaveRun.Load())
	}
	defer m.leave()

	t, f := srv.begin()
	if m.maxHops >= 0 && c.hops > m.maxHops {
		f = notRun(fmt.Errorf("%w: MaxHops is %d; do these servers call each other in a loop?", ErrTooManyHops, m.maxHops))
	}
	if f != nil { // before any work is spent on the call
		return nil, srv.recordFailure(classify(req, f, c.mayHaveRun.Load()))
	}
	if err := encodeArguments(req.Params); err != nil {
		return nil, errorFor(req, err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if t.policy.timesCall(ctx) {
		timer := t.timeouts.Start(cancel)
		defer timer.Stop()
		c.restartOnProgress(timer)
	}

	res, f := c.deliver(ctx, cancel, srv, req.Params)
	if f == nil {
		return res, nil
	}
	err := classify(req, f, c.mayHaveRun.Load())
	if ctx.Err() != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err // a cancellation is no failure of the server's
	}
	return nil, srv.recordFailure(err)
}

// admit returns the named server, and counts a call for Shutdown to wait for.
func (m *Manager) admit(name string) (*server, *fault.Fault) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	srv := m.servers[name]
	switch {
	case m.closed:
		return nil, notRun(ErrClosed)
	case srv == nil:
		return nil, notRun(ErrNotRegistered)
	}
	m.calls.Add(1)
	m.running.Add(1)
	return srv, nil
}

func (m *Manager) leave() {
	m.running.Add(-1)
	m.calls.Done()
}

// deliver sends the call, and alone decides whether to send it again. It does so
// at most once for each of two reasons: the session was over and the call
// provably did not run, or the answer went missing and a repeat is harmless.
func (c *call) deliver(ctx context.Context, cancel context.CancelCauseFunc, srv *server, params mcp.Params) (mcp.Result, *fault.Fault) {
	var staleSession, missingAnswer *fault.Fault // the faults that prompted a resend
	for {
		l, f := srv.acquire(ctx, true)
		if f != nil {
			return nil, after(missingAnswer, f)
		}
		x := &exchange{keepRaw: c.keepRaw}
		res, f := l.send(ctx, cancel, x, params)
		delivered := x.delivered()
		if delivered {
			c.mayHaveRun.Store(true)
		}
		switch {
		case f == nil:
			return res, nil
		case ctx.Err() != nil:
			return nil, f
		case !delivered && f.EndsSession() && staleSession == nil:
			staleSession = f
		case delivered && c.idempotent && missingAnswer == nil &&
			(f.Kind == fault.Dropped || f.Kind == fault.Lost || f.Kind == fault.Expired):
			missingAnswer = f
		default:
			return nil, after(missingAnswer, f)
		}
		srv.manager.log.DebugContext(ctx, "resending an MCP call", "server", srv.name, "cause", f)
	}
}

// after explains a resend that never ran by the failure that prompted it.
func after(first, second *fault.Fault) *fault.Fault {
	if first == nil || !second.NotRun {
		return second
	}
	both := *first
	both.Err = fmt.Errorf("%w; then, on resending: %w", first.Err, second.Err)
	return &both
}

func notRun(cause error) *fault.Fault { return &fault.Fault{NotRun: true, Err: cause} }

// Client connects if need be and returns the server's current session, for the
// rest of the protocol. The session is shared, so ask for it each time.
// Requests through it get no interceptors, resending or error classes. Closing
// it only makes the next call reconnect.
func (m *Manager) Client(ctx context.Context, server string) (*mcp.ClientSession, error) {
	req := &Request{Server: server}
	if m == nil {
		return nil, classify(req, notRun(ErrNotRegistered), false)
	}
	srv, f := m.admit(server)
	if f != nil {
		return nil, classify(req, f, false)
	}
	defer m.leave()
	l, f := srv.acquire(ctx, false)
	if f != nil {
		return nil, classify(req, f, false)
	}
	l.release(nil)
	return l.session.client, nil
}
