package client

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/lenient"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// A carrier moves messages between the SDK's session and the server. Nearly always
// it is the Link. Only a connection that is [transport.Opaque] is left to the SDK.
type carrier interface {
	// Connect returns the connection for the SDK's session.
	mcp.Transport
	// startReceiving returns the session's outermost receiving handler.
	startReceiving() mcp.MethodHandler
	// establish is told that the handshake has succeeded.
	establish(*mcp.ClientSession)
	// roundTrip sends one request and decodes its result.
	roundTrip(context.Context, *transport.Attempt, mcp.Params) (mcp.Result, error)
	notify(ctx context.Context, method string, params mcp.Params) error
	// letsSDKResend reports whether the SDK may send a tool call again after failure.
	letsSDKResend(failure error) bool
}

func (c *Client) newCarrier() carrier {
	if opaque, ok := c.Link.Conn.(transport.Opaque); ok {
		return sdkCarrier{c, opaque}
	}
	return linkCarrier{c}
}

type linkCarrier struct{ c *Client }

func (l linkCarrier) Connect(context.Context) (mcp.Connection, error) { return l.c.adapter, nil }
func (linkCarrier) establish(*mcp.ClientSession)                      {}
func (linkCarrier) letsSDKResend(error) bool                          { return false }

func (l linkCarrier) startReceiving() mcp.MethodHandler {
	l.c.Link.Serve(l.c)
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if !req.GetID().IsValid() { // a cancellation
			return l.c.handle(ctx, method, req)
		}
		why, header := l.c.adapter.CauseOf(req.GetID())
		return l.c.serve(ctx, why, header, method, req)
	}
}

func (l linkCarrier) roundTrip(ctx context.Context, a *transport.Attempt, params mcp.Params) (mcp.Result, error) {
	c, read := l.c, resultReaders[a.Method]
	if read == nil { // only the SDK can decode the result, because its type is unexported or a user's
		res, err := c.sendBySDK(ctx, a, params)
		return res, c.explainSDKError(a, err)
	}
	var data fetched
	if c.stateless.Load() {
		data = c.cache.lookup(a, params)
	}
	if data.result.JSON == nil {
		var err error
		if data.result, err = l.fetch(ctx, a, params); err != nil {
			if cursor := cursorOf(params); cursor != nil && *cursor != "" && *cursor != emptyCursor && refusesCursor(fault.Of(err)) {
				c.cache.clear(func(key cacheKey) bool { return key.method == a.Method }) // or its pages would lead here again
			}
			return nil, err
		}
	}
	if a.Method == transport.MethodCallTool {
		_, askedForTask := params.(task.ToolCall)
		if handle := task.HandleIn(data.result.JSON, askedForTask); handle != nil {
			return handle, nil
		}
	}
	res, repairs, err := read(data.result, a.KeepRaw)
	if err = c.reportDecoding(a.Method, repairs, err); err != nil {
		return nil, err
	}
	c.cache.store(data, res)
	a.Received += len(data.result.JSON)
	if a.OnPage != nil {
		a.OnPage(data.result.JSON)
	}
	if a.AllPages {
		markEmptyCursor(res, data.result.JSON)
	}
	return res, nil
}

func (l linkCarrier) fetch(ctx context.Context, a *transport.Attempt, params mcp.Params) (lenient.Result, error) {
	link := l.c.Link
	number := a.Number
	if number == 0 {
		number = link.NextNumber()
	}
	out, err := newRequest(a, number, params)
	if err != nil {
		a.MarkSent()
		a.MarkFailed(err)
		return lenient.Result{}, err
	}
	result, err := link.Call(ctx, out)
	if err == nil {
		return result, nil
	}
	f := fault.Of(err)
	if router, ok := link.Conn.(transport.Router); ok && f.RoutedWith != nil {
		f.HeadersLearned = l.learnHeaders(ctx, router, out, f.RoutedWith) // in place, since a has f too
	}
	return result, err
}

// learnHeaders reports whether a refused tool call should have other routing headers
// than those it was sent with. The transport learns them from a listing.
func (l linkCarrier) learnHeaders(ctx context.Context, router transport.Router, out transport.Outgoing, sent http.Header) bool {
	differ := func() bool { return !maps.EqualFunc(sent, router.RoutingHeaders(out), slices.Equal) }
	if !differ() {
		listing := &transport.Attempt{Header: out.Header, HasDeadline: out.Attempt.HasDeadline, AllPages: true, SkipCache: true}
		_, _ = l.c.Send(ctx, listing, new(mcp.ListToolsParams))
	}
	return differ()
}

func (l linkCarrier) notify(ctx context.Context, method string, params mcp.Params) error {
	encoded, err := encodeParams(params)
	if err != nil {
		return err
	}
	if initialized := l.c.sdk.Load().InitializeResult(); initialized != nil {
		l.c.Link.SetVersion(initialized.ProtocolVersion) // notifications/initialized is the first to need it
	}
	return l.c.Link.Send(ctx, transport.Outgoing{Message: &jsonrpc.Request{Method: method, Params: encoded}})
}

type sdkCarrier struct {
	c      *Client
	opaque transport.Opaque
}

func (s sdkCarrier) Connect(context.Context) (mcp.Connection, error) { return s.opaque.Unwrap(), nil }

// Only the SDK can mend the headers that a server finds wrong.
func (sdkCarrier) letsSDKResend(failure error) bool {
	return errors.Is(failure, errHeaderMismatch) && !fault.Of(failure).Begun
}

func (s sdkCarrier) establish(session *mcp.ClientSession) {
	s.c.Link.Go(func() {
		_ = session.Wait()
		s.c.Link.End(s.opaque.Interpret(mcp.ErrConnectionClosed))
	})
}

func (s sdkCarrier) startReceiving() mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		trail := s.c.Link.Trail
		trail.Hear()
		s.logRequest(trail.LogReceived, method, req.GetParams())
		if req.GetID().IsValid() {
			res, err := s.c.serve(ctx, s.c.Calls.Of(), nil, method, req)
			s.logAnswer(trail.LogSent, res, err)
			return res, err
		}
		// A notification may have waited in the SDK's queue, so its call is not known.
		if acknowledged, ok := req.GetParams().(*mcp.SubscriptionsAcknowledgedParams); ok && acknowledged != nil {
			// The ID that it names is one of the SDK's, and none of ours.
			s.c.subscriptions.acknowledge(&mcp.SubscriptionsAcknowledgedParams{Notifications: acknowledged.Notifications})
		} else if notificationReaders[method] != nil {
			params, _ := json.Marshal(req.GetParams()) // they were decoded from JSON
			s.c.observe(method, params)
		}
		return s.c.handle(ctx, method, req)
	}
}

func (s sdkCarrier) roundTrip(ctx context.Context, a *transport.Attempt, params mcp.Params) (mcp.Result, error) {
	a.MarkSent()
	if err := s.c.Link.Refusal(ctx); err != nil {
		a.MarkFailed(err)
		return nil, err
	}
	s.logRequest(s.c.Link.Trail.LogSent, a.Method, params)
	res, err := s.c.sendBySDK(ctx, a, params)
	if ctx.Err() == nil {
		s.logAnswer(s.c.Link.Trail.LogReceived, res, err)
		s.c.Link.Trail.Answered()
		if err != nil {
			a.MarkFailed(s.interpret(err))
		}
	}
	return res, s.c.explainSDKError(a, err)
}

func (s sdkCarrier) notify(ctx context.Context, method string, params mcp.Params) error {
	s.logRequest(s.c.Link.Trail.LogSent, method, params)
	if _, err := s.c.sendBySDK(ctx, &transport.Attempt{Method: method}, params); err != nil {
		return s.interpret(err)
	}
	return nil
}

// logRequest and logAnswer rebuild messages for the wire log, since only the SDK sees
// the real ones, and knows their IDs.
func (s sdkCarrier) logRequest(log func(jsonrpc.Message), method string, params mcp.Params) {
	if s.c.Link.Trail.LogsMessages() {
		encoded, _ := encodeParams(params) // the SDK reports a failure
		log(&jsonrpc.Request{Method: method, Params: encoded})
	}
}

func (s sdkCarrier) logAnswer(log func(jsonrpc.Message), res mcp.Result, err error) {
	if s.c.Link.Trail.LogsMessages() {
		encoded, _ := json.Marshal(res) // as above
		log(&jsonrpc.Response{Result: encoded, Error: err})
	}
}

func (s sdkCarrier) interpret(err error) error {
	err = s.opaque.Interpret(err)
	if fault.Of(err).EndsSession() {
		s.c.Link.End(err)
	}
	return err
}

func (c *Client) sendBySDK(ctx context.Context, a *transport.Attempt, params mcp.Params) (mcp.Result, error) {
	return c.sendNext(c.Link.WithAttempt(ctx, a), a.Method, &mcp.ClientRequest[mcp.Params]{Session: c.sdk.Load(), Params: params})
}

// explainSDKError returns what err, from sendBySDK, means for a's request.
func (c *Client) explainSDKError(a *transport.Attempt, err error) error {
	_, failure := a.Latest()
	switch {
	case err == nil:
		return nil
	case failure != nil:
		return failure
	case errors.Is(err, mcp.ErrConnectionClosed):
		c.Link.End(transport.ErrClosed)
		return c.Link.Err()
	}
	return fault.New(fault.Other, "no usable answer: %w", err)
}
