package clientmanagertest

import (
	"context"
	"sync"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/transport"
)

// A connection is the server's end of one of the manager's sessions.
type connection struct {
	mcp.Connection
	server  *Server
	session *mcp.ServerSession
}

type connectionKey struct{}

// connect starts a session of s's real server on end.
func connect(ctx context.Context, s *Server, end mcp.Transport) (*connection, error) {
	conn, err := end.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &connection{Connection: conn, server: s}
	c.session, err = s.real.Connect(context.WithValue(ctx, connectionKey{}, c), c, nil)
	return c, err
}

// Connect implements [mcp.Transport].
func (c *connection) Connect(context.Context) (mcp.Connection, error) { return c, nil }

// Close implements [mcp.Connection]. The SDK calls it when the session is over.
func (c *connection) Close() error {
	c.cut()
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(c.server.connections, c)
	return nil
}

// cut closes both ends without warning, as a crash would.
func (c *connection) cut() { _ = c.Connection.Close() }

// announceTools says that the list of tools has changed. The SDK can tell a single
// session only on the stateless protocol, so on the others we write the notification.
// Sending fails only if the session is over.
func (c *connection) announceTools() {
	ctx := context.Background()
	switch params := c.session.InitializeParams(); {
	case params == nil: // it has listed nothing yet
	case transport.IsStateless(params.ProtocolVersion):
		_ = c.session.NotifyToolListChanged(ctx, nil)
	default:
		_ = c.Write(ctx, &jsonrpc.Request{Method: "notifications/tools/list_changed"})
	}
}

// withMiddleware holds the servers that have been given our middleware. The SDK has
// no way to take it off again, so each gets it once.
var withMiddleware struct {
	sync.Mutex
	servers map[weak.Pointer[mcp.Server]]bool
}

func installMiddleware(server *mcp.Server) {
	withMiddleware.Lock()
	defer withMiddleware.Unlock()
	if withMiddleware.servers == nil {
		withMiddleware.servers = map[weak.Pointer[mcp.Server]]bool{}
	}
	if key := weak.Make(server); !withMiddleware.servers[key] {
		withMiddleware.servers[key] = true
		server.AddReceivingMiddleware(middleware)
	}
}

// middleware applies fakes and faults to the sessions that connect started, and
// leaves the server's other sessions alone.
func middleware(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		c, ok := ctx.Value(connectionKey{}).(*connection)
		if !ok {
			return next(ctx, method, req)
		}
		// A session that a handler starts with its own context is not one of ours.
		ctx = context.WithValue(context.WithValue(ctx, connectionKey{}, nil), requestKey{}, nil)
		if call, ok := req.(*mcp.CallToolRequest); ok && call.Params != nil {
			return c.callTool(ctx, call, func() (mcp.Result, error) { return next(ctx, method, req) })
		}
		res, err := next(ctx, method, req)
		if page, ok := res.(*mcp.ListToolsResult); ok && page != nil && err == nil {
			return c.server.listWithFakes(page), nil
		}
		return res, err
	}
}

// callTool records a call, has a fake or the real tool answer it, and loses the
// answer if the test has asked for that.
func (c *connection) callTool(ctx context.Context, req *mcp.CallToolRequest, callReal func() (mcp.Result, error)) (res mcp.Result, err error) {
	s, params := c.server, req.Params
	losesAnswer := s.claimLoss()
	if f := s.fakeOf(params.Name); f != nil {
		res, err = f.call(context.WithValue(ctx, requestKey{}, req), params)
	} else {
		r := s.record(params)
		if res, err = callReal(); wasRefused(res, err) {
			s.forget(r)
		}
	}

	result, _ := res.(*mcp.CallToolResult)
	switch {
	case !losesAnswer:
	case result != nil && result.InputRequests != nil:
		s.LoseNextAnswer() // the tool has asked a question, and its answer comes in a later round
	default:
		c.cut()
	}
	return res, err
}
