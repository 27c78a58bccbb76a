package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/lenient"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

var (
	errUnknownMethod  = &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound}
	errHeaderMismatch = &jsonrpc.Error{Code: mcp.CodeHeaderMismatch}
)

// preventResend is the outermost middleware, so it sees each request before a user's does.
//
// It keeps the SDK from sending a tool call again, whatever this or a later version
// of it decides. That decision is the pool's.
func (c *Client) preventResend(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		a := c.Link.AttemptIn(ctx)
		if a == nil || a.Method != method {
			return next(ctx, method, req)
		}
		if sent, failure := a.Latest(); sent && method == transport.MethodCallTool && !c.carrier.letsSDKResend(failure) {
			return nil, cmp.Or(failure, errors.New("the SDK tried to repeat a tool call"))
		}
		if c.config.Configure != nil { // whose middleware may drop the context's values
			c.inMiddleware.Store(req, a)
			defer c.inMiddleware.Delete(req)
		}
		return next(ctx, method, req)
	}
}

// send is the innermost middleware, so it sees every message on its way to
// the Link.
func (c *Client) send(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
	var params mcp.Params
	if mcp.HasParams(req) {
		params = req.GetParams()
	}
	if !c.established.Load() && method != transport.MethodListen {
		c.noteStep(ctx, method, req)
	}
	a := c.Link.AttemptIn(ctx)
	switch {
	case strings.HasPrefix(method, "notifications/"):
		return nil, c.carrier.notify(ctx, method, params)
	case method == transport.MethodListen:
		return nil, c.listenForSDK(ctx, params.(*mcp.SubscriptionsListenParams))
	case a != nil && a.Method == method:
		return c.request(ctx, a, params)
	case !c.established.Load():
		return c.handshakeRequest(ctx, method, params)
	}

	// A user has made the request on the session, or the user's middleware has lost its Attempt.
	if method == transport.MethodCallTool {
		c.sentWithoutRecord.Add(1)
	}
	if lost, ok := c.inMiddleware.Load(req); ok {
		return c.request(ctx, lost.(*transport.Attempt).Again(), params)
	}
	if level, ok := params.(*mcp.SetLoggingLevelParams); ok { //nolint:staticcheck // logging is deprecated, and still works
		return c.setLevel(ctx, level)
	}
	res, err := c.config.Direct(ctx, c, method, c.withLogLevel(c.withSessionKeys(params)))
	c.hideTTL(res)
	return res, err
}

// handshakeRequest makes a request of the handshake. The SDK turns to initialize
// whatever happens to server/discover, so trouble that may pass gets a few tries first.
func (c *Client) handshakeRequest(ctx context.Context, method string, params mcp.Params) (mcp.Result, error) {
	const tries = 3
	a := &transport.Attempt{Method: method}
	_, a.HasDeadline = ctx.Deadline()
	if c.discoverErr != nil && fault.Of(c.discoverErr).RetryAfter > 0 {
		return nil, fault.NotRun(errors.New("the server has asked for a pause"))
	}
	var pacer wait.Pacer
	for try := 1; ; try++ {
		res, err := c.Request(ctx, a, params)
		switch f := fault.Of(err); {
		case err != nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil || a.Method != transport.MethodDiscover:
			return res, err
		case try == tries || !f.IsDueTo(fault.Temporary) || f.Kind == fault.Unreachable || f.RetryAfter > 0:
			c.discoverErr = err
			return nil, err
		}
		wait.Sleep(ctx, pacer.Next(0))
	}
}

func (c *Client) noteStep(ctx context.Context, method string, req mcp.Request) {
	c.sdk.Store(req.GetSession().(*mcp.ClientSession))
	if ctx.Err() == nil { // the SDK goes on to initialize even if time ran out on server/discover
		c.Link.SetStep(method)
	}
	switch method {
	case transport.MethodDiscover:
		c.meta = maps.Clone(req.GetParams().GetMeta())
	case transport.MethodInitialize:
		c.Link.SetVersion("")
	}
}

// request makes a request that has passed the user's middleware with its Attempt.
func (c *Client) request(ctx context.Context, a *transport.Attempt, params mcp.Params) (res mcp.Result, err error) {
	if a.Inner == nil {
		res, err = c.Request(ctx, a, params)
	} else {
		res, err = a.Inner.Run(ctx, a, c.withLogLevel(params))
	}
	a.TTL = c.hideTTL(res)
	return res, err
}

// hideTTL takes the ttlMs out of a result, or the SDK would cache the result, share it
// among callers, and ignore its scope.
func (c *Client) hideTTL(res mcp.Result) (ttl int) {
	if hints := cacheHints(res); hints != nil && c.stateless.Load() {
		ttl, hints.TTLMs = hints.TTLMs, 0
	}
	return ttl
}

// Request sends one request, or those for all the pages of a list, past the user's
// middleware. If a tool call starts a task, the result is a *task.Handle.
func (c *Client) Request(ctx context.Context, a *transport.Attempt, params mcp.Params) (res mcp.Result, err error) {
	if a.AllPages && cursorOf(params) != nil {
		res, err = c.listAll(ctx, a, params)
	} else {
		res, err = c.carrier.roundTrip(ctx, a, params)
	}
	if err != nil {
		return nil, c.Link.Secrets.HideInFault(err, a.Header)
	}
	return res, nil
}

// Post sends a request whose answer is of no interest.
func (c *Client) Post(ctx context.Context, a *transport.Attempt, params mcp.Params) error {
	out, err := newRequest(a, c.Link.NextNumber(), params)
	if err != nil {
		return err
	}
	return c.Link.Send(ctx, out)
}

// DecodeToolResult decodes the result that a task has stored.
func (c *Client) DecodeToolResult(data json.RawMessage, keepRaw bool) (*mcp.CallToolResult, error) {
	res, repairs, err := lenient.Take(data, true).Tool(keepRaw)
	return res, c.reportDecoding(transport.MethodCallTool, repairs, err)
}

// newRequest returns the request of a that has the given number.
func newRequest(a *transport.Attempt, number int64, params mcp.Params) (transport.Outgoing, error) {
	if asking, ok := params.(task.ToolCall); ok {
		out, err := newRequest(a, number, asking.CallToolParams)
		if req := out.Message.(*jsonrpc.Request); err == nil {
			req.Params = asking.AddTo(req.Params)
		}
		return out, err
	}
	encoded, err := encodeParams(params)
	out := transport.NewRequest(a, number, a.Method, encoded)
	if params != nil {
		out.Version, _ = params.GetMeta()[mcp.MetaKeyProtocolVersion].(string)
	}
	switch params := params.(type) {
	case *mcp.CallToolParams:
		out.Name = params.Name
	case *mcp.GetPromptParams:
		out.Name = params.Name
	case *mcp.ReadResourceParams:
		out.Name = params.URI
	case *task.Params:
		out.Name = params.TaskID
	}
	return out, err
}

func encodeParams(params mcp.Params) (json.RawMessage, error) {
	if params == nil {
		return nil, nil
	}
	// The usual tool call has nothing but a name and arguments that are JSON already.
	if tool, ok := params.(*mcp.CallToolParams); ok && len(tool.Meta) == 0 && tool.InputResponses == nil && tool.RequestState == "" {
		if args, ok := tool.Arguments.(json.RawMessage); ok && wire.Valid(args) {
			return wire.ToolCallParams(tool.Name, args), nil
		}
	}
	encoded, err := wire.Marshal(params)
	if err != nil {
		return nil, fault.New(fault.Other, "the request cannot be encoded: %w", err).WithNotRun(true)
	}
	return restoreEmptyCursor(encoded, params), nil
}

// A resultReader decodes a result, and says what it had to repair.
type resultReader func(result lenient.Result, keepRaw bool) (res mcp.Result, repairs []string, err error)

var resultReaders = map[string]resultReader{
	transport.MethodCallTool: func(result lenient.Result, keepRaw bool) (mcp.Result, []string, error) {
		return result.Tool(keepRaw)
	},
	transport.MethodListen:                func(lenient.Result, bool) (mcp.Result, []string, error) { return nil, nil, nil }, // it only says that the stream is over
	transport.MethodDiscover:              readResult[mcp.DiscoverResult],
	transport.MethodListTools:             readResult[mcp.ListToolsResult],
	transport.MethodReadResource:          readResult[mcp.ReadResourceResult],
	transport.MethodListResources:         readResult[mcp.ListResourcesResult],
	transport.MethodListResourceTemplates: readResult[mcp.ListResourceTemplatesResult],
	transport.MethodGetPrompt:             readResult[mcp.GetPromptResult],
	transport.MethodListPrompts:           readResult[mcp.ListPromptsResult],
	transport.MethodComplete:              readResult[mcp.CompleteResult],
	task.MethodGet:                        readTaskReply,
	task.MethodResult:                     readTaskReply,
	task.MethodUpdate:                     readTaskReply,
}

func readTaskReply(result lenient.Result, _ bool) (mcp.Result, []string, error) {
	return &task.Reply{JSON: result.JSON}, nil, nil
}

func readResult[T any, P interface {
	*T
	mcp.Result
}](result lenient.Result, _ bool) (mcp.Result, []string, error) {
	res := new(T)
	repairs, err := lenient.Decode(result.JSON, res)
	return P(res), repairs, err
}

// repairResult prepares a result that the SDK is about to decode.
func (c *Client) repairResult(method string, result json.RawMessage) (json.RawMessage, error) {
	if string(result) == "[]" { // PHP's empty object
		return json.RawMessage("{}"), nil
	}
	if method != transport.MethodInitialize {
		return result, nil
	}
	c.tasks.perTool = task.IsOffered(result)
	var res mcp.InitializeResult
	repairs, err := lenient.Decode(result, &res)
	if err = c.reportDecoding(method, repairs, err); err != nil || len(repairs) == 0 {
		return result, err
	}
	return json.Marshal(&res)
}

// reportDecoding logs each kind of repair once, and says what an error means for the call.
func (c *Client) reportDecoding(method string, repairs []string, err error) error {
	for _, repair := range repairs {
		c.warnOnce("repaired a message from an MCP server", method+": "+repair)
	}
	if err == nil {
		return nil
	}
	f := &fault.Fault{Err: err}
	if errors.Is(err, lenient.ErrUnreadable) {
		f.Kind = fault.Answered
	}
	return f
}
