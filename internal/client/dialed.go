package client

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// This file has all that is special about the SDK's own StreamableClientTransport, when a
// user's Dial returns it.

var errHeaderMismatch = &jsonrpc.Error{Code: mcp.CodeHeaderMismatch}

// newCarrier leaves a connection of that transport to the SDK's session. It learns the
// protocol version through an unexported method, which any wrapper would hide.
func (c *Client) newCarrier() carrier {
	dialed, ok := c.Link.Conn.(transport.Dialed)
	if ok && strings.HasPrefix(reflect.TypeOf(dialed.Unwrap()).String(), "*mcp.streamable") {
		return sdkCarrier{c, dialed}
	}
	return linkCarrier{c}
}

// An sdkCarrier never uses the Link's Send and Receive, so it has no proof that any request
// did not run.
type sdkCarrier struct {
	c      *Client
	dialed transport.Dialed
}

func (s sdkCarrier) Connect(context.Context) (mcp.Connection, error) { return s.dialed.Unwrap(), nil }

// The SDK would take a task's handle for an empty result.
func (sdkCarrier) knowsTaskHandles() bool { return false }

// Only the SDK can mend the headers that a server finds wrong.
func (sdkCarrier) letsSDKResend(failure error) bool {
	return errors.Is(failure, errHeaderMismatch) && !fault.Of(failure).Begun
}

func (s sdkCarrier) establish(session *mcp.ClientSession) {
	s.c.Link.Go(func() {
		_ = session.Wait()
		s.c.Link.End(s.dialed.Interpret(mcp.ErrConnectionClosed))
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
			s.c.Subscriptions.Acknowledge(&mcp.SubscriptionsAcknowledgedParams{Notifications: acknowledged.Notifications})
		} else if notificationReaders[method] != nil {
			params, _ := json.Marshal(req.GetParams()) // they were decoded from JSON
			s.c.observe(method, params)
		}
		return s.c.handle(ctx, method, req)
	}
}

func (s sdkCarrier) roundTrip(ctx context.Context, r *transport.Request, params mcp.Params) (mcp.Result, json.RawMessage, error) {
	r.Attempt.MarkSent()
	if err := s.c.Link.Refusal(ctx); err != nil {
		r.Attempt.MarkFailed(err)
		return nil, nil, err
	}
	s.logRequest(s.c.Link.Trail.LogSent, r.Method, params)
	res, err := s.c.sendBySDK(ctx, r, params)
	if ctx.Err() == nil {
		s.logAnswer(s.c.Link.Trail.LogReceived, res, err)
		s.c.Link.Trail.Answered()
		if err != nil {
			r.Attempt.MarkFailed(s.interpret(err))
		}
	}
	return res, nil, s.c.explainSDKError(r, err)
}

func (s sdkCarrier) notify(ctx context.Context, method string, params mcp.Params) error {
	s.logRequest(s.c.Link.Trail.LogSent, method, params)
	if _, err := s.c.sendBySDK(ctx, &transport.Request{Method: method}, params); err != nil {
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
	err = s.dialed.Interpret(err)
	if fault.Of(err).EndsSession() {
		s.c.Link.End(err)
	}
	return err
}
