// Package fault is the vocabulary in which transports report what went wrong.
// A Fault states facts. What follows from them is the manager's decision.
package fault

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Kind says what sort of thing went wrong.
type Kind int

const (
	// Other is a failure that says nothing about the next request's chances.
	Other Kind = iota
	// Answered means that the server answered the request with a JSON-RPC error.
	Answered
	// Dropped means that the request's connection broke, or that a 5xx stood in
	// for the answer. The session may still be good.
	Dropped
	// Unreachable means that no connection could be made.
	Unreachable
	// Expired means that the session is over, though the server may be well.
	Expired
	// Lost means that the session is over because the server went away.
	Lost
	// Flooded means that the session is over because a message had no end.
	Flooded
)

// A Fault is one failure. It is not changed once it has been reported.
type Fault struct {
	Kind       Kind
	NotRun     bool // there is proof that the server did not act on the message
	Status     int  // the HTTP status, if there was one
	RetryAfter time.Duration
	Stderr     string
	Err        error
}

// New returns a Fault whose Err is formatted as by [fmt.Errorf].
func New(kind Kind, format string, args ...any) *Fault {
	return &Fault{Kind: kind, Err: fmt.Errorf(format, args...)}
}

// From returns the Fault inside err, or else a new one of the given kind.
func From(err error, kind Kind) *Fault {
	var f *Fault
	if errors.As(err, &f) {
		return f
	}
	return &Fault{Kind: kind, Err: err}
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Is lets users of a bare session recognise its end by the SDK's own error.
func (f *Fault) Is(target error) bool { return target == mcp.ErrConnectionClosed && f.EndsSession() }

// EndsSession reports whether no further request can use the session.
func (f *Fault) EndsSession() bool { return f.Kind == Expired || f.Kind == Lost || f.Kind == Flooded }

// WithNotRun returns a copy of f with NotRun set to notRun.
func (f *Fault) WithNotRun(notRun bool) *Fault {
	c := *f
	c.NotRun = notRun
	return &c
}

// OneLine folds a server's text into a single line of valid UTF-8.
func OneLine(text string) string {
	return strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
}
