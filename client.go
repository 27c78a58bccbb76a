package clientmanager

import (
	"context"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// methodListen stays open for a session's life, so it is not a use of it.
const methodListen = "subscriptions/listen"

// newClient returns the SDK client for one link of s.
func (s *session) newClient(l *link) *mcp.Client {
	var opts mcp.ClientOptions
	if given := s.target.entry.ClientOptions; given != nil {
		opts = *given
	}
	if opts.Capabilities == nil {
		opts.Capabilities = &mcp.ClientCapabilities{} // the SDK would advertise roots
	}
	client := mcp.NewClient(&s.server.manager.clientInfo, &opts)
	client.AddReceivingMiddleware(s.receiving)
	client.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			return s.sending(ctx, l, next, method, req)
		}
	})
	return client
}

// listens reports whether opts has a use for messages that answer no request.
//
//nolint:staticcheck // deprecated handlers still work
func listens(o *mcp.ClientOptions) bool {
	return o != nil && (o.ElicitationHandler != nil || o.ElicitationCompleteHandler != nil ||
		o.CreateMessageHandler != nil || o.CreateMessageWithToolsHandler != nil ||
		o.ToolListChangedHandler != nil || o.PromptListChangedHandler != nil ||
		o.ResourceListChangedHandler != nil || o.ResourceUpdatedHandler != nil ||
		o.LoggingMessageHandler != nil || o.ProgressNotificationHandler != nil)
}

// sending sees every request on its way to the link. It gives each an exchange,
// and counts those made through Client as use of the session.
func (s *session) sending(ctx context.Context, l *link, next mcp.MethodHandler, method string, req mcp.Request) (mcp.Result, error) {
	isUse := isClosed(s.ready) && s.ctx.Err() == nil && method != methodListen && !strings.HasPrefix(method, "notifications/")
	x := exchangeFor(ctx, method)
	if x == nil { // the request is the SDK's own, or came through Client
		x = new(exchange)
		ctx = x.attach(ctx, method)
		if isUse {
			if lease, ok := s.server.borrow(s); ok {
				defer lease.release(nil)
			}
		}
	}
	res, err := l.request(ctx, x, next, req)
	if isUse && !x.isProbe && (err == nil || fault.From(err, fault.Other).Kind == fault.Answered) {
		s.server.answered(s)
	}
	return res, err
}

// receiving sees every request and notification from the server.
func (s *session) receiving(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if params, ok := req.GetParams().(*mcp.ProgressNotificationParams); ok && params != nil {
			s.server.manager.routeProgress(params)
		}
		// On the stateless protocol a handler runs under the call's context. Its
		// own requests must not be taken for that call.
		return next(detach(ctx), method, req)
	}
}
