package clientmanager

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/typed"
)

// The two classes of failure, to be tested with [errors.Is]. No error matches
// both. A JSON-RPC error from the server, bad arguments and an answer that
// cannot be decoded match neither. The exception is a JSON-RPC error that sounds like a
// refusal of a call that the server had begun, which matches ErrOutcomeUnknown too.
var (
	// ErrUnavailable means that the call did not run. Trying again is safe.
	ErrUnavailable = errors.New("server unavailable")
	// ErrOutcomeUnknown means that the call may have run, but no usable answer came.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// Specific causes. A call that one of them prevents also matches [ErrUnavailable].
var (
	// ErrNotRegistered means that no server has the name.
	ErrNotRegistered = errors.New("server is not registered")
	// ErrClosed means that the manager is closed or shutting down.
	ErrClosed = errors.New("manager is closed")
	// ErrTooManyHops means that a chain of calls went past [Options.MaxHops].
	ErrTooManyHops = errors.New("too many hops")
)

// ErrInvalidEntry means that a [ServerEntry] was refused.
var ErrInvalidEntry = errors.New("invalid entry")

// ErrMismatch means that a tool and the Go types used to call it disagree. It
// comes from [Manager.Verify], and from calls with [Strict].
var ErrMismatch = typed.ErrMismatch

// Error describes a failed call or connection.
type Error struct {
	Server     string
	Method     string        // such as "tools/call"; empty outside a call
	Name       string        // the tool, the prompt or the URI
	HTTPStatus int           // 0 unless an HTTP reply was the cause
	RetryAfter time.Duration // from the server's Retry-After, or the rest of a backoff
	Stderr     string        // the last few KiB from a child that died or never answered
	Err        error
}

// Error returns one line that names the server, the call and the cause.
func (e *Error) Error() string {
	cause := ""
	if e.Err != nil {
		cause = e.Err.Error()
	}
	return joinParts("clientmanager", e.Server, e.Method+" "+e.Name, cause)
}

// Summary returns the server's name, the call and the class of the failure, as in
// "metrics: tools/call velocity: server unavailable". It has no address, no URI and
// none of the server's words, so it is safe to show to an end user.
func (e *Error) Summary() string {
	call := e.Method
	if e.Method == transport.MethodCallTool || e.Method == transport.MethodGetPrompt {
		call += " " + e.Name
	}
	class := "failed"
	switch {
	case errors.Is(e.Err, ErrUnavailable):
		class = ErrUnavailable.Error()
	case errors.Is(e.Err, ErrOutcomeUnknown):
		class = ErrOutcomeUnknown.Error()
	case errors.As(e.Err, new(*jsonrpc.Error)):
		class = "the server answered with an error"
	}
	return joinParts(e.Server, call, class)
}

func joinParts(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part = fault.OneLine(part); part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, ": ")
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// errorFor reports cause as the failure of req, outside both classes.
func errorFor(req *Request, cause error) *Error {
	return &Error{Server: req.Server, Method: req.Method, Name: req.Name, Err: cause}
}

// classify reports a failure of req. It alone chooses an error's class.
func classify(req *Request, failure error, mayHaveRun bool) error {
	f := fault.Of(failure)
	err := errorFor(req, f.Err)
	err.HTTPStatus, err.RetryAfter, err.Stderr = f.Status, f.RetryAfter, f.Stderr
	switch {
	case f.Kind == fault.Answered && (f.IsMisleading() || isMarkedUnknown(f.RPCError)):
		err.Err = fmt.Errorf("%w (%w)", f.Err, ErrOutcomeUnknown)
	case f.Kind == fault.Answered:
	case mayHaveRun:
		err.Err = &classified{ErrOutcomeUnknown, f.Err}
	default:
		err.Err = &classified{ErrUnavailable, f.Err}
	}
	return err
}

// A classified error matches its class and its cause. The cause can come from
// anywhere, such as a refused handshake or a Dial that calls another server, so
// a class or JSON-RPC error inside it is hidden: that is not about this call.
type classified struct{ class, cause error }

func (e *classified) Error() string {
	if errors.Is(e.class, ErrOutcomeUnknown) {
		return e.cause.Error() + " (outcome unknown)"
	}
	return e.cause.Error()
}

func (e *classified) Is(target error) bool {
	if target == ErrUnavailable || target == ErrOutcomeUnknown || target == ErrMismatch {
		return target == e.class
	}
	_, isRPC := target.(*jsonrpc.Error)
	return !isRPC && errors.Is(e.cause, target)
}

func (e *classified) As(target any) bool {
	switch target.(type) {
	case **jsonrpc.Error, **ToolError:
		return false
	}
	return errors.As(e.cause, target)
}

// ToolError is what [Call] and [Bind] return when the tool ran and reported
// isError.
type ToolError struct {
	Server, Tool string
	Result       *mcp.CallToolResult
}

// Error returns the tool's own text, or else its structured content as JSON.
func (e *ToolError) Error() string {
	if text := typed.FailureText(e.Result); text != "" {
		return text
	}
	return "clientmanager: " + e.Server + ": tool " + e.Tool + " failed without saying why"
}

// Is matches [ErrOutcomeUnknown] if [Propagate] marked the result so.
func (e *ToolError) Is(target error) bool {
	return target == ErrOutcomeUnknown && e.Result != nil && e.Result.Meta[fault.OutcomeKey] == fault.OutcomeUnknown
}
