package clientmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Request is a call as an [Interceptor] sees it.
type Request struct {
	Server string
	Method string // "tools/call", "tools/list" or "resources/read"
	Name   string // the tool or the URI
	// Params is this call's own copy, and is what will be sent: a
	// *mcp.CallToolParams whose Arguments is a json.RawMessage, a
	// *mcp.ListToolsParams or a *mcp.ReadResourceParams. Its Meta is not nil.
	Params mcp.Params
}

// An Invoker makes a call. Its result is a *mcp.CallToolResult, a
// *mcp.ListToolsResult with every page, or a *mcp.ReadResourceResult.
type Invoker func(context.Context, *Request) (mcp.Result, error)

// An Interceptor wraps a whole call: queueing, connecting and resending
// included. It is applied once, in [New]. The Invoker it returns must hand next
// a context derived from its own, which carries the call's options.
type Interceptor func(next Invoker) Invoker

type callKey struct{}

// chain returns invoke inside the interceptors, or nil if there are none.
func (m *Manager) chain(interceptors []Interceptor) Invoker {
	if len(interceptors) == 0 {
		return nil
	}
	next := Invoker(func(ctx context.Context, req *Request) (mcp.Result, error) {
		own := *req // an interceptor may use req again, even concurrently
		if isNil(own.Params) {
			return nil, errorFor(req, errors.New("an interceptor removed the request's Params"))
		}
		if params, ok := own.Params.(*mcp.CallToolParams); ok {
			ownParams := *params
			own.Params = &ownParams
		}
		c, _ := ctx.Value(callKey{}).(*call)
		return m.invoke(ctx, &own, cmp.Or(c, new(call)))
	})
	for _, interceptor := range slices.Backward(interceptors) {
		if interceptor != nil {
			next = interceptor(next)
		}
	}
	return next
}

func intercept[R mcp.Result](ctx context.Context, m *Manager, req *Request, c *call) (R, error) {
	var none R
	if err := encodeArguments(req.Params); err != nil { // so that they are the call's own copy
		return none, errorFor(req, err)
	}
	ensureMeta(req.Params)
	res, err := m.intercepted(context.WithValue(ctx, callKey{}, c), req)
	if err == nil {
		if typed, ok := res.(R); ok && !isNil(res) {
			return typed, nil
		}
		err = fmt.Errorf("an interceptor returned a %T where a non-nil %T is needed", res, none)
	}
	if !errors.As(err, new(*Error)) {
		err = errorFor(req, err)
	}
	return none, err
}

func isNil[T any](v T) bool {
	value := reflect.ValueOf(v)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}
