package relay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/callers"
)

// On the stateless protocol, a question ends the caller's request with the result
// input_required and a requestState. The caller then repeats the request with its
// answers and that state. Each such request is a round. Between rounds, the handler
// stays in the waiting room.

const (
	maxWaiting = 10_000

	// ownPrefix starts the requestStates and the keys of questions that this package makes.
	ownPrefix = "clientmanager/relay:"
	// escapePrefix goes before a handler's requestState that starts with ownPrefix, as
	// one does that the handler has from another server.
	escapePrefix = ownPrefix + "handler:"
)

var (
	errFull    = CannotAsk{errors.New("the caller cannot be asked: too many handlers of this server are waiting for answers")}
	errExpired = errors.New("the caller did not answer in ten minutes")

	errUnknownState = &jsonrpc.Error{
		Code: jsonrpc.CodeInvalidParams,
		Message: "the requestState is unknown: it was used before, has expired, is for another user, request or arguments, " +
			"or was issued by another replica of this server",
	}
)

type handler func(context.Context) (mcp.Result, error)

// roundFields are the fields of a request that can have several rounds.
type roundFields struct {
	subject   string // the tool, the resource or the prompt
	arguments json.RawMessage
	state     *string
	answers   mcp.InputResponseMap
	ask       func(mcp.InputRequestMap, string) mcp.Result
}

func roundFieldsOf(req mcp.Request) (roundFields, bool) {
	if !mcp.HasParams(req) {
		return roundFields{}, false
	}
	switch p := req.GetParams().(type) {
	case *mcp.CallToolParamsRaw:
		return roundFields{"tool " + p.Name, p.Arguments, &p.RequestState, p.InputResponses, func(questions mcp.InputRequestMap, state string) mcp.Result {
			return &mcp.CallToolResult{InputRequests: questions, RequestState: state}
		}}, true
	case *mcp.ReadResourceParams:
		return roundFields{"resource " + p.URI, nil, &p.RequestState, p.InputResponses, func(questions mcp.InputRequestMap, state string) mcp.Result {
			return &mcp.ReadResourceResult{InputRequests: questions, RequestState: state}
		}}, true
	case *mcp.GetPromptParams:
		arguments, _ := json.Marshal(p.Arguments) // strings always encode
		return roundFields{"prompt " + p.Name, arguments, &p.RequestState, p.InputResponses, func(questions mcp.InputRequestMap, state string) mcp.Result {
			return &mcp.GetPromptResult{InputRequests: questions, RequestState: state}
		}}, true
	}
	return roundFields{}, false
}

// resumes reports whether the request goes on with one of ours. Its answers show that
// even if its state was lost or mangled, and the handler must not start again then.
func (f roundFields) resumes() bool {
	for key := range f.answers {
		if strings.HasPrefix(key, ownPrefix) {
			return true
		}
	}
	return strings.HasPrefix(*f.state, ownPrefix)
}

// escapeState keeps a handler's own requestState from being taken for one of ours.
func escapeState(res mcp.Result) mcp.Result {
	var state *string
	switch res := res.(type) {
	case *mcp.CallToolResult:
		state = &cmp.Or(res, new(mcp.CallToolResult)).RequestState
	case *mcp.ReadResourceResult:
		state = &cmp.Or(res, new(mcp.ReadResourceResult)).RequestState
	case *mcp.GetPromptResult:
		state = &cmp.Or(res, new(mcp.GetPromptResult)).RequestState
	}
	if state != nil && strings.HasPrefix(*state, ownPrefix) {
		*state = escapePrefix + *state
	}
	return res
}

// A ticket is all that must match for a request to resume a handler.
type ticket struct {
	state, subject string
	arguments      [sha256.Size]byte
	userID         string      // if the server has verified the user
	authorization  string      // or else, over HTTP
	session        mcp.Session // or else
}

// digestOf is the same for arguments that differ only in their spacing, their escapes or the
// order of their keys. None are the same as an empty object.
func digestOf(arguments json.RawMessage) [sha256.Size]byte {
	members := map[string]any{}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	if len(arguments) > 0 && decoder.Decode(&members) != nil {
		return sha256.Sum256(arguments)
	}
	if len(members) == 0 {
		return sha256.Sum256(nil)
	}
	canonical, _ := json.Marshal(members) // they have just been decoded
	return sha256.Sum256(canonical)
}

func ticketFor(req mcp.Request, fields roundFields, state string) ticket {
	t := ticket{state: state, subject: fields.subject, arguments: digestOf(fields.arguments)}
	switch extra := req.GetExtra(); {
	case extra != nil && extra.TokenInfo != nil && extra.TokenInfo.UserID != "":
		t.userID = extra.TokenInfo.UserID
	case extra != nil && extra.Header != nil:
		t.authorization = extra.Header.Get("Authorization")
	default:
		t.session = req.GetSession()
	}
	return t
}

// A waitingRoom holds one server's handlers that wait for their callers' next rounds.
type waitingRoom struct {
	mu      sync.Mutex
	waiting map[ticket]waiter
}

type waiter struct {
	caller  *caller
	release func() // of the hold on its Home
	expiry  *time.Timer
}

// serve answers one round. If it is the first, c is its caller and handle its handler.
func (w *waitingRoom) serve(r round, fields roundFields, c *caller, handle handler) (mcp.Result, error) {
	if own, isEscaped := strings.CutPrefix(*fields.state, escapePrefix); isEscaped {
		*fields.state = own
	} else if fields.resumes() {
		if c = w.take(ticketFor(r.req, fields, *fields.state)); c == nil {
			return nil, errUnknownState
		}
		c.setRound(r)
		c.job.answer(fields.answers)
		return w.await(r, fields, c)
	}
	if c.elicitation() == nil {
		res, err := c.serveAtOnce(r, handle)
		return escapeState(res), err
	}
	c.setRound(r)
	c.job = newJob(r.ctx)
	go c.job.run(handle)
	return w.await(r, fields, c)
}

// await returns the handler's result, or else its questions.
func (w *waitingRoom) await(r round, fields roundFields, c *caller) (mcp.Result, error) {
	for {
		questions := c.job.awaitQuestions(r.ctx)
		c.setRound(round{})
		if questions == nil {
			res, err := c.job.outcome()
			return escapeState(res), err
		}
		home := homeIn(r.ctx)
		t := ticketFor(r.req, fields, ownPrefix+home.NewToken())
		if w.add(t, c, home) {
			return fields.ask(questions, t.state), nil
		}
		c.setRound(r)
		c.job.refuse(errFull)
	}
}

func (w *waitingRoom) add(t ticket, c *caller, home Home) (hasRoom bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) >= maxWaiting {
		return false
	}
	if w.waiting == nil {
		w.waiting = map[ticket]waiter{}
	}
	w.waiting[t] = waiter{c, home.Hold(), time.AfterFunc(callers.Patience, func() {
		if w.take(t) != nil {
			c.job.cancel(errExpired)
		}
	})}
	return true
}

// take removes the caller that waits with t, and returns it, or nil.
func (w *waitingRoom) take(t ticket) *caller {
	w.mu.Lock()
	defer w.mu.Unlock()
	found, ok := w.waiting[t]
	if !ok {
		return nil
	}
	found.expiry.Stop()
	found.release()
	delete(w.waiting, t)
	if len(w.waiting) == 0 {
		w.waiting = nil // a map never shrinks
	}
	return found.caller
}
