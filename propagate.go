package clientmanager

import (
	"context"
	"errors"
	"maps"
	"math"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The _meta keys that join calls across servers, and the outcome mark.
const (
	hopsKey        = "clientmanager/hops"
	outcomeKey     = "clientmanager/outcome"
	outcomeUnknown = "unknown"
)

var traceKeys = [...]string{"traceparent", "tracestate", "baggage"}

// Propagate is server middleware that joins calls across servers:
//
//	server.AddReceivingMiddleware(clientmanager.Propagate)
//
// Calls that a handler makes with its context carry the traceparent, tracestate
// and baggage of the incoming _meta, and a hop count. One past [Options.MaxHops]
// fails with [ErrTooManyHops], which ends a loop of servers calling each other.
// When a tool handler fails with [ErrOutcomeUnknown], its caller's [*ToolError]
// matches that too. Nothing else is forwarded, least of all credentials.
func Propagate(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		var meta mcp.Meta
		if mcp.HasParams(req) {
			meta = req.GetParams().GetMeta()
		}
		res, err := next(context.WithValue(ctx, incomingKey{}, readIncoming(meta)), method, req)
		if method != methodCallTool {
			return res, err
		}
		return markOutcome(res, err)
	}
}

type incomingKey struct{}

// incoming is what a handler's own calls inherit from the request it serves.
type incoming struct {
	hops  int
	trace mcp.Meta
}

func readIncoming(meta mcp.Meta) *incoming {
	in := &incoming{trace: mcp.Meta{}}
	if hops, ok := meta[hopsKey].(float64); ok && hops > 0 {
		in.hops = int(min(hops, math.MaxInt32-1))
	}
	for _, key := range traceKeys {
		if value, ok := meta[key].(string); ok {
			in.trace[key] = value
		}
	}
	return in
}

// onward returns the _meta of a call made by the handler. The call's own keys
// win over the trace's, but not over the hop count.
func (in *incoming) onward(own mcp.Meta) mcp.Meta {
	meta := maps.Clone(in.trace)
	maps.Copy(meta, own)
	meta[hopsKey] = in.hops + 1
	return meta
}

// markOutcome marks the result of a tool that failed with ErrOutcomeUnknown. An
// untyped handler's error would leave as a JSON-RPC error, which has no _meta,
// so it becomes a result.
func markOutcome(res mcp.Result, err error) (mcp.Result, error) {
	var marked mcp.CallToolResult
	if failed, _ := res.(*mcp.CallToolResult); failed != nil && errors.Is(failed.GetError(), ErrOutcomeUnknown) {
		marked = *failed
	} else if errors.Is(err, ErrOutcomeUnknown) {
		marked.SetError(err)
	} else {
		return res, err
	}
	meta := mcp.Meta{}
	maps.Copy(meta, marked.Meta)
	meta[outcomeKey] = outcomeUnknown
	marked.Meta = meta
	return &marked, nil
}
