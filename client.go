package clientmanager

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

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
	if method == methodListen {
		return s.listen(ctx, l, next, req)
	}
	isUse := isClosed(s.ready) && s.ctx.Err() == nil && !strings.HasPrefix(method, "notifications/")
	x := exchangeFor(ctx, method)
	if x == nil { // the request is the SDK's own, or came through Client
		x = new(exchange)
		ctx = x.attach(ctx, method)
		if isUse {
			if lease, ok := s.server.borrow(s); ok {
				defer lease.release(nil)
				var cancel context.CancelCauseFunc
				ctx, cancel = context.WithCancelCause(ctx)
				defer cancel(nil)
				defer s.cancelWithSession(cancel)()
			}
		}
	}
	res, err := l.request(ctx, x, next, req)
	if isUse && !x.isProbe && (err == nil || fault.From(err, fault.Other).Kind == fault.Answered) {
		s.server.answered(s)
	}
	return res, err
}

// listen keeps open the request that brings notifications on the stateless
// protocol. The SDK makes it once, and would go deaf at the first cut.
func (s *session) listen(ctx context.Context, l *link, next mcp.MethodHandler, req mcp.Request) (mcp.Result, error) {
	var pauses reopening
	for {
		x := new(exchange)
		pauses.opened()
		res, err := l.request(x.attach(ctx, methodListen), x, next, req)
		if f := new(fault.Fault); !errors.As(err, &f) || f.Kind != fault.Dropped && f.Kind != fault.Unreachable {
			return res, err
		}
		select {
		case <-time.After(pauses.next()):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.over.Done():
			return nil, err
		}
	}
}

// receiving sees every request and notification from the server.
func (s *session) receiving(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if params, ok := req.GetParams().(*mcp.ProgressNotificationParams); ok && params != nil {
			s.server.manager.routeProgress(params)
		}
		if exchangeIn(ctx) == nil {
			return next(ctx, method, req)
		}
		// On the stateless protocol a handler runs inside the call. It must not hold
		// that past its deadline, nor have its own requests taken for it.
		var res mcp.Result
		var err error
		if !finishes(ctx, func() { res, err = next(detach(ctx), method, req) }) {
			return nil, ctx.Err()
		}
		return res, err
	}
}
