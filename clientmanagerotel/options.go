// Package clientmanagerotel reports a [clientmanager.Manager] to OpenTelemetry:
//
//	m := clientmanager.New(&clientmanager.Options{
//		Interceptors: []clientmanager.Interceptor{clientmanagerotel.Interceptor()},
//	})
//	registration, err := clientmanagerotel.Observe(m)
//
// It follows OpenTelemetry's conventions for MCP clients, as far as an interceptor can see.
// Arguments, results, identities, session IDs and the texts of errors are never recorded.
//
// It is a module of its own, so that the library does not depend on OpenTelemetry.
package clientmanagerotel

import (
	"cmp"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/mcp-suite/clientmanager/clientmanagerotel"

// An Option adjusts [Interceptor] or [Observe].
type Option struct{ apply func(*settings) }

// WithTracerProvider replaces OpenTelemetry's global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return Option{func(s *settings) { s.tracers = provider }}
}

// WithMeterProvider replaces OpenTelemetry's global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return Option{func(s *settings) { s.meters = provider }}
}

// WithPropagators says how the trace is written into a request's _meta. The default is
// OpenTelemetry's global propagator, or W3C trace context if no global one is set.
func WithPropagators(propagator propagation.TextMapPropagator) Option {
	return Option{func(s *settings) { s.propagator = propagator }}
}

type settings struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

func newSettings(opts []Option) (s settings) {
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s)
		}
	}
	return s
}

func (s settings) tracer() trace.Tracer {
	return cmp.Or(s.tracers, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
}

func (s settings) meter() metric.Meter {
	return cmp.Or(s.meters, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}

// currentPropagator is asked for each call, since a program may set the global one at any time.
func (s settings) currentPropagator() propagation.TextMapPropagator {
	if s.propagator != nil {
		return s.propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return propagation.TraceContext{}
}
