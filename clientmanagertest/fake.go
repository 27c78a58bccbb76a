package clientmanagertest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A fake is a tool that a test has written.
type fake struct {
	tool *mcp.Tool
	call func(context.Context, *mcp.CallToolParamsRaw) (mcp.Result, error)
}

// Fake makes f answer the calls of a tool. It adds the tool, or replaces a real one
// or an earlier fake, and tells the manager that the list of tools has changed. The
// middleware that the real server had when it was first served does not see the calls.
//
// The arguments are decoded as by encoding/json, so In is a struct, a map or any, and
// may leave out fields. Out is anything that encodes as JSON. A string is sent as
// plain text, and a *mcp.CallToolResult as it is. The tool is listed with the schemas
// of In and Out, and keeps the description and annotations of a real tool that it replaces.
//
// An error from f reaches the caller as a [clientmanager.ToolError], unless it is a
// *jsonrpc.Error, which is sent as a protocol error. Concurrent calls run f concurrently.
func Fake[In, Out any](s *Server, tool string, f func(context.Context, In) (Out, error)) {
	s.mustBeServed("Fake")
	s.t.Helper()
	in, out := reflect.TypeFor[In](), reflect.TypeFor[Out]()
	switch {
	case tool == "":
		s.t.Fatalf("clientmanagertest.Fake: %s: the tool's name is empty; pass the name that the code under test calls", s.name)
	case f == nil:
		s.t.Fatalf("clientmanagertest.Fake: %s: %s: the function is nil; pass one that returns the tool's answer", s.name, tool)
	case !canHoldObject(in):
		s.t.Fatalf("clientmanagertest.Fake: %s: %s: a tool's arguments are a JSON object, which %v cannot hold; use a struct, a map or any", s.name, tool, in)
	case !canBeJSON(out):
		s.t.Fatalf("clientmanagertest.Fake: %s: %s: %v cannot be encoded as JSON; return a type that can", s.name, tool, out)
	}

	call := func(ctx context.Context, params *mcp.CallToolParamsRaw) (mcp.Result, error) {
		var in In
		if err := json.Unmarshal(argumentsOf(params), &in); err != nil {
			return failure(fmt.Errorf("the arguments do not fit the fake: %w", err))
		}
		s.record(params)
		out, err := f(ctx, in)
		if err != nil {
			return failure(err)
		}
		res, err := resultOf(out)
		if err != nil {
			s.t.Errorf("clientmanagertest.Fake: %s: %s: %v; return a value that can be encoded as JSON", s.name, tool, err)
			return failure(err)
		}
		return res, nil
	}
	s.mu.Lock()
	s.fakes[tool] = &fake{tool: describeTool(tool, in, out), call: call}
	s.mu.Unlock()
	for _, c := range s.openConnections() {
		c.announceTools()
	}
}

type requestKey struct{}

// Request returns the call that a fake is answering, with its headers, _meta and
// session. ctx is the one that the fake was given. For any other, it returns nil.
func Request(ctx context.Context) *mcp.CallToolRequest {
	req, _ := ctx.Value(requestKey{}).(*mcp.CallToolRequest)
	return req
}

// failure reports err as the SDK reports the error of a typed handler.
func failure(err error) (mcp.Result, error) {
	if _, ok := err.(*jsonrpc.Error); ok { //nolint:errorlint // one that is wrapped came from a call that the fake made
		return nil, err
	}
	res := new(mcp.CallToolResult)
	res.SetError(err)
	return res, nil
}

func resultOf(out any) (*mcp.CallToolResult, error) {
	if given, ok := out.(*mcp.CallToolResult); ok {
		var own mcp.CallToolResult // the SDK writes to a result, and the fake may return this one again
		if given != nil {
			own = *given
		}
		own.Meta, own.Content = maps.Clone(own.Meta), append([]mcp.Content{}, own.Content...)
		return &own, nil
	}
	data, err := json.Marshal(out)
	if err != nil {
		return nil, err
	}
	text, ok := out.(string)
	if !ok {
		text = string(data)
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, StructuredContent: json.RawMessage(data)}, nil
}

func (s *Server) fakeOf(tool string) *fake {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fakes[tool]
}

// listWithFakes returns a page of the real server's tools without those that are
// faked. The last page also gets the fakes.
func (s *Server) listWithFakes(page *mcp.ListToolsResult) *mcp.ListToolsResult {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := *page
	own.Tools = slices.DeleteFunc(slices.Clone(page.Tools), func(tool *mcp.Tool) bool { return s.fakes[tool.Name] != nil })
	for _, tool := range page.Tools {
		s.listed[tool.Name] = tool
	}
	if page.NextCursor == "" {
		for _, name := range slices.Sorted(maps.Keys(s.fakes)) {
			faked := s.fakes[name].tool
			tool := *cmp.Or(s.listed[name], faked)
			tool.InputSchema, tool.OutputSchema = faked.InputSchema, faked.OutputSchema
			own.Tools = append(own.Tools, &tool)
		}
	}
	return &own
}
