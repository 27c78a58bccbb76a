package clientmanager

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/shape"
)

const (
	methodCallTool     = "tools/call"
	methodListTools    = "tools/list"
	methodReadResource = "resources/read"
)

// CallTool calls a tool and returns its result, which may have IsError set.
// args is nil, or anything that marshals to a JSON object.
func (m *Manager) CallTool(ctx context.Context, server, tool string, args any, opts ...CallOption) (*mcp.CallToolResult, error) {
	return m.callTool(ctx, server, tool, args, newCall(opts))
}

func (m *Manager) callTool(ctx context.Context, server, tool string, args any, c *call) (*mcp.CallToolResult, error) {
	req := &Request{Server: server, Method: methodCallTool, Name: tool, Params: &mcp.CallToolParams{Name: tool, Arguments: args}}
	return do[*mcp.CallToolResult](ctx, m, req, c)
}

// Call calls a tool and decodes its answer: the structured content if there is
// any, else the JSON in the text. If the tool reports isError, the error is a
// [*ToolError].
//
// Call[string] takes plain text, Call[struct{}] ignores the content, and
// Call[json.RawMessage] unwraps nothing. A value that a Python server wrapped
// as {"result": ...}, or sent as one text block for each element of a list,
// decodes into the matching Go type. Inside an interface, a number is a
// json.Number, so that large integers survive.
func Call[Out any](ctx context.Context, m *Manager, server, tool string, args any, opts ...CallOption) (Out, error) {
	var out Out
	c := newCall(opts)
	c.keepRaw = m != nil && m.intercepted == nil // interceptors expect the SDK's form
	res, err := m.callTool(ctx, server, tool, args, c)
	switch {
	case err != nil:
		return out, err
	case res.IsError:
		return out, &ToolError{Server: server, Tool: tool, Result: res}
	case res.NeedsInput():
		err = errors.New("the tool asks for input, and ClientOptions.MultiRoundTrip is disabled")
	default:
		out, err = shape.Decode[Out](res)
	}
	if err != nil {
		return out, &Error{Server: server, Method: methodCallTool, Name: tool, Err: err}
	}
	return out, nil
}

// Bind returns a tool as a Go function that calls it by [Call]. It connects to
// nothing, and the server need not be registered yet.
func Bind[In, Out any](m *Manager, server, tool string, opts ...CallOption) func(context.Context, In) (Out, error) {
	opts = append([]CallOption(nil), opts...)
	return func(ctx context.Context, in In) (Out, error) {
		return Call[Out](ctx, m, server, tool, in, opts...)
	}
}

// ReadResource reads a resource. A read counts as [Idempotent].
func (m *Manager) ReadResource(ctx context.Context, server, uri string, opts ...CallOption) (*mcp.ReadResourceResult, error) {
	c := newCall(opts)
	c.idempotent = true
	req := &Request{Server: server, Method: methodReadResource, Name: uri, Params: &mcp.ReadResourceParams{URI: uri}}
	return do[*mcp.ReadResourceResult](ctx, m, req, c)
}

// ListTools returns the tools on every page of the server's list, up to 1000
// pages. A listing counts as [Idempotent].
func (m *Manager) ListTools(ctx context.Context, server string, opts ...CallOption) ([]*mcp.Tool, error) {
	c := newCall(opts)
	c.idempotent = true
	req := &Request{Server: server, Method: methodListTools, Params: &mcp.ListToolsParams{}}
	res, err := do[*mcp.ListToolsResult](ctx, m, req, c)
	if err != nil {
		return nil, err
	}
	return res.Tools, nil
}

// encodeArguments replaces a tool's arguments with their JSON.
func encodeArguments(params mcp.Params) error {
	tool, ok := params.(*mcp.CallToolParams)
	if !ok {
		return nil
	}
	encoded, err := shape.Arguments(tool.Arguments)
	tool.Arguments = encoded
	return err
}

// dispatch makes the SDK calls that params stand for. On the stateless protocol
// the SDK may keep a result in its cache, so callers get a copy of it.
func dispatch(ctx context.Context, cs *mcp.ClientSession, x *exchange, params mcp.Params) (mcp.Result, error) {
	switch params := params.(type) {
	case *mcp.CallToolParams:
		return cs.CallTool(x.attach(ctx, methodCallTool), params)
	case *mcp.ListToolsParams:
		return listAllTools(x.attach(ctx, methodListTools), cs, *params)
	case *mcp.ReadResourceParams:
		res, err := cs.ReadResource(x.attach(ctx, methodReadResource), params)
		if err != nil {
			return nil, err
		}
		own := *res
		own.Contents = appendCopies(res.Contents[:0:0], res.Contents)
		return &own, nil
	}
	return nil, fmt.Errorf("cannot send a %T", params)
}

const maxPages = 1000

func listAllTools(ctx context.Context, cs *mcp.ClientSession, params mcp.ListToolsParams) (*mcp.ListToolsResult, error) {
	all := &mcp.ListToolsResult{Tools: []*mcp.Tool{}}
	for seen := map[string]bool{params.Cursor: true}; len(seen) <= maxPages; seen[params.Cursor] = true {
		page, err := cs.ListTools(ctx, &params)
		if err != nil {
			return nil, err
		}
		all.Tools = appendCopies(all.Tools, page.Tools)
		if params.Cursor = page.NextCursor; params.Cursor == "" {
			return all, nil
		}
		if seen[params.Cursor] {
			return nil, fault.New(fault.Answered, "the server repeats a nextCursor, so its pages never end")
		}
	}
	return nil, fault.New(fault.Answered, "the server still has a nextCursor after %d pages", maxPages)
}

func appendCopies[T any](to, from []*T) []*T {
	for _, item := range from {
		if item != nil {
			own := *item
			to = append(to, &own)
		}
	}
	return to
}
