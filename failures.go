package clientmanager

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// This file shows operators the calls that fail.

const (
	logSpacing        = 10 * time.Second // between the lines for a failure that repeats
	maxLoggedFailures = 1024             // kinds of failure within that time
)

// fail returns err, the failure of a call, after counting it in Status and logging it.
// cause is what err was made from.
func (m *Manager) fail(ctx context.Context, req *Request, err, cause error) error {
	f := fault.Of(cause)
	if m == nil || f.Cancelled {
		return err
	}
	if srv := m.lookup(req.Server); srv != nil {
		srv.pool.RecordFailure(err)
	}
	if isRoutine(f) {
		return err
	}
	kind := failureKind{server: req.Server, method: req.Method, reason: reasonOf(f)}
	if req.Method == transport.MethodCallTool || req.Method == transport.MethodGetPrompt { // a URI is an argument
		kind.name = req.Name
	}
	if repeats, isDue := m.failures.admit(kind, time.Now()); isDue {
		m.owner.Log.LogAttrs(ctx, slog.LevelWarn, "an MCP call failed", kind.attrs(err, f, repeats)...)
	}
	return err
}

// refuse fails a call that has not got as far as its server's pool, which would have counted it.
func (m *Manager) refuse(ctx context.Context, req *Request, cause error) error {
	m.countCall(req.Server)
	return m.fail(ctx, req, errorFor(req, cause), cause)
}

func (m *Manager) countCall(server string) {
	if srv := m.lookup(server); srv != nil {
		srv.pool.CountCall()
	}
}

// isRoutine reports whether a call was only refused: by the manager, which has said why
// before, or by a server that works as it should.
func isRoutine(f *fault.Fault) bool {
	const codeResourceNotFound = -32002
	if f.Kind == fault.Answered && f.RPCError != nil {
		return !f.Begun && (f.HasRefusalCode() || f.RPCError.Code == codeResourceNotFound || f.RPCError.Code == mcp.CodeURLElicitationRequired)
	}
	return errors.Is(f, pool.ErrDown) || errors.Is(f, ErrClosed) || f.NotRun && (f.Kind == fault.Stale || f.Kind == fault.Closed)
}

// reasonOf returns what went wrong, without the server's words, which may hold the arguments or
// the answer. Every error of the library's quotes those only after its first colon.
func reasonOf(f *fault.Fault) string {
	if f.Kind == fault.Answered && f.RPCError != nil {
		return fmt.Sprint("the server answered with the JSON-RPC error ", f.RPCError.Code)
	}
	reason, _, _ := strings.Cut(f.Error(), ": ")
	return quotedName.ReplaceAllString(reason, "")
}

var quotedName = regexp.MustCompile(` ".*"`) // such as a task's ID

// Failures of one kind are logged as repeats of each other.
type failureKind struct{ server, method, name, reason string }

func (k failureKind) attrs(err error, f *fault.Fault, repeats int) []slog.Attr {
	attrs := []slog.Attr{slog.String("server", k.server), slog.String("method", k.method)}
	if k.name != "" {
		key := "tool"
		if k.method == transport.MethodGetPrompt {
			key = "prompt"
		}
		attrs = append(attrs, slog.String(key, k.name))
	}
	text := k.reason
	switch {
	case errors.Is(err, ErrOutcomeUnknown):
		text += " (outcome unknown)"
	case f.NotRun && f.Status == 0: // no server has seen the call
		text = f.Error()
	case f.NotRun && !strings.HasPrefix(text, "HTTP"):
		text += fmt.Sprint(": HTTP ", f.Status)
	}
	attrs = append(attrs, slog.String("error", text))
	if repeats > 0 {
		attrs = append(attrs, slog.Int("repeats", repeats))
	}
	return attrs
}

// A failureLog paces the lines for failures. The zero value is ready to use.
type failureLog struct {
	mu     sync.Mutex
	byKind map[failureKind]loggedFailure
}

type loggedFailure struct {
	at      time.Time
	repeats int // since then, which were not logged
}

// admit reports whether a failure should be logged, and how many of its kind were left out before it.
func (l *failureLog) admit(kind failureKind, now time.Time) (repeats int, isDue bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, isKnown := l.byKind[kind]
	if isKnown && now.Sub(last.at) < logSpacing {
		l.byKind[kind] = loggedFailure{last.at, last.repeats + 1}
		return 0, false
	}
	if !isKnown && len(l.byKind) == maxLoggedFailures {
		maps.DeleteFunc(l.byKind, func(_ failureKind, old loggedFailure) bool { return now.Sub(old.at) >= logSpacing })
		if len(l.byKind) == maxLoggedFailures {
			return 0, false
		}
	}
	if l.byKind == nil {
		l.byKind = map[failureKind]loggedFailure{}
	}
	l.byKind[kind] = loggedFailure{at: now}
	return last.repeats, true
}
