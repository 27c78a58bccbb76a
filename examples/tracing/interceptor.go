package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcp-suite/clientmanager"
)

// Telemetry returns an interceptor that follows OpenTelemetry's semantic
// conventions for MCP clients. Copy this file into your own program.
func Telemetry(tracer trace.Tracer, meter metric.Meter) (clientmanager.Interceptor, error) {
	duration, err := meter.Float64Histogram("mcp.client.operation.duration", metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300))
	if err != nil {
		return nil, err
	}
	return func(next clientmanager.Invoker) clientmanager.Invoker {
		return func(ctx context.Context, req *clientmanager.Request) (mcp.Result, error) {
			name := req.Method
			attrs := []attribute.KeyValue{attribute.String("mcp.method.name", req.Method), attribute.String("service.peer.name", req.Server)}
			if req.Method == "tools/call" {
				name += " " + req.Name
				attrs = append(attrs, attribute.String("gen_ai.tool.name", req.Name), attribute.String("gen_ai.operation.name", "execute_tool"))
			}

			// Without a span of its own, a handler continues the trace that Propagate carried.
			meta, w3c := metaCarrier(req.Params.GetMeta()), propagation.TraceContext{}
			if !trace.SpanContextFromContext(ctx).IsValid() {
				ctx = w3c.Extract(ctx, meta)
			}
			ctx, span := tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attrs...))
			defer span.End()
			w3c.Inject(ctx, meta)

			start := time.Now()
			res, err := next(ctx, req)
			if kind := errorType(res, err); kind != "" {
				failure := attribute.String("error.type", kind)
				attrs = append(attrs, failure)
				span.SetAttributes(failure)
				span.SetStatus(codes.Error, kind)
			}
			duration.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(attrs...))
			return res, err
		}
	}, nil
}

func errorType(res mcp.Result, err error) string {
	var rpcErr *jsonrpc.Error
	switch tool, _ := res.(*mcp.CallToolResult); {
	case errors.As(err, &rpcErr):
		return strconv.FormatInt(rpcErr.Code, 10)
	case errors.Is(err, clientmanager.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, clientmanager.ErrOutcomeUnknown):
		return "outcome_unknown"
	case err != nil:
		return "_OTHER"
	case tool != nil && tool.IsError:
		return "tool_error"
	}
	return ""
}

// metaCarrier lets a propagator read and write a request's _meta.
type metaCarrier mcp.Meta

func (m metaCarrier) Set(key, value string) { m[key] = value }
func (m metaCarrier) Keys() []string        { return slices.Collect(maps.Keys(m)) }

func (m metaCarrier) Get(key string) string {
	value, _ := m[key].(string)
	return value
}
