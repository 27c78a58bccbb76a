package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

// This file is the pattern to copy: a server that offers its neighbours' tools as its own.

// serviceAccount is the user for the gateway's own requests: listing tools and
// checking readiness. No person may be able to sign in under this name.
const serviceAccount = "service:gateway"

type userKey struct{}

// asUser returns the Identity function of a neighbour. The specification forbids
// passing on the token that a user sent us, so lookUp finds the one that was issued
// to that user for this neighbour.
func asUser(lookUp func(ctx context.Context, user string) (token string, err error)) func(context.Context) (clientmanager.Identity, error) {
	return func(ctx context.Context) (clientmanager.Identity, error) {
		user, _ := ctx.Value(userKey{}).(string)
		token, err := lookUp(ctx, user)
		return clientmanager.Identity{Key: user, Headers: map[string]string{"Authorization": "Bearer " + token}}, err
	}
}

// relayQuestions is the ClientOptions of a neighbour. Its questions go to the user whose
// call caused them.
var relayQuestions = &mcp.ClientOptions{
	ElicitationHandler: clientmanager.AskCaller,
	Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{
		Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{},
	}},
}

type gateway struct {
	neighbours *clientmanager.Manager
	server     *mcp.Server
}

// newGateway serves MCP at /mcp and readiness at /ready. verify checks a user's token,
// and must set UserID. The tools are kept in step until ctx ends or neighbours is closed.
func newGateway(ctx context.Context, neighbours *clientmanager.Manager, verify auth.TokenVerifier) http.Handler {
	g := &gateway{neighbours, mcp.NewServer(&mcp.Implementation{Name: "gateway", Version: "1.0.0"}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}}, // though it has none yet
	})}
	g.server.AddReceivingMiddleware(clientmanager.Propagate, clientmanager.Relay)
	for _, name := range neighbours.RegisteredServers() {
		go g.follow(context.WithValue(ctx, userKey{}, serviceAccount), name)
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", auth.RequireBearerToken(verify, nil)(bothProtocols(g.server)))
	mux.HandleFunc("GET /ready", g.ready)
	return mux
}

// follow offers each tool of a neighbour as "neighbour.tool", until the neighbour is unregistered.
func (g *gateway) follow(ctx context.Context, neighbour string) {
	var offered []string
	defer func() { g.server.RemoveTools(offered...) }()
	for tools, err := range g.neighbours.WatchTools(ctx, neighbour) {
		if err != nil { // the tools stay, and their calls say that the neighbour is down
			slog.Warn("cannot list a neighbour's tools", "error", err)
			continue
		}
		var current []string
		for _, tool := range tools {
			handler := g.forward(neighbour, tool.Name)
			if tool.Name = neighbour + "." + tool.Name; g.offer(tool, handler) {
				current = append(current, tool.Name)
			}
		}
		g.server.RemoveTools(slices.DeleteFunc(offered, func(name string) bool { return slices.Contains(current, name) })...)
		offered = current
	}
}

// offer adds a tool. AddTool panics on a schema that it dislikes, and a neighbour's
// mistake must not stop the gateway.
func (g *gateway) offer(tool *mcp.Tool, handler mcp.ToolHandler) (added bool) {
	defer func() {
		if problem := recover(); problem != nil {
			slog.Warn("left out a neighbour's tool", "error", problem)
		}
	}()
	g.server.AddTool(tool, handler)
	return true
}

// forward returns a handler that calls a neighbour's tool as the user who is calling it.
// Relay passes on the tool's questions and progress.
func (g *gateway) forward(neighbour, tool string) mcp.ToolHandler {
	return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		asCaller := context.WithValue(ctx, userKey{}, req.Extra.TokenInfo.UserID)
		res, err := g.neighbours.CallTool(asCaller, neighbour, tool, req.Params.Arguments)
		var refusal *jsonrpc.Error
		switch {
		case err == nil:
			delete(res.Meta, mcp.MetaKeyServerInfo) // the answer is the gateway's now
		case errors.As(err, &refusal) && !errors.Is(err, clientmanager.ErrUnavailable) && !errors.Is(err, clientmanager.ErrOutcomeUnknown):
			return nil, refusal // with its data, which may hold a URL at which to sign in
		default:
			res = failed(err)
		}
		return res, nil
	}
}

// failed logs an error, which may hold a neighbour's address or stderr, and returns a
// result that shows the caller only its summary.
func failed(err error) *mcp.CallToolResult {
	slog.Warn("a call failed", "error", err)
	text := "the call failed"
	if failure := new(clientmanager.Error); errors.As(err, &failure) {
		text = failure.Summary()
	}
	res := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	res.SetError(err) // Propagate marks the result if the tool may have run
	return res
}

// ready answers 200 if every neighbour answers a ping, and 503 if not.
func (g *gateway) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), userKey{}, serviceAccount), 2*time.Second)
	defer cancel()
	names := g.neighbours.RegisteredServers()
	errs := make([]error, len(names))
	var pings sync.WaitGroup
	for i, name := range names {
		pings.Go(func() { errs[i] = g.neighbours.Ping(ctx, name) })
	}
	pings.Wait()
	if err := errors.Join(errs...); err != nil {
		slog.Warn("not ready", "error", err) // anyone may ask, so the reason goes to the log only
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}
