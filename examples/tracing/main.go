// Tracing sends one call through three servers, and prints the spans that
// [Telemetry] made of it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/mcp-suite/clientmanager"
)

func main() {
	spans := tracetest.NewSpanRecorder() // use an OTLP exporter in production
	m, err := newChain(spans, sdkmetric.NewManualReader())
	if err == nil {
		_, err = m.CallTool(context.Background(), "checkout", "pay", nil)
		_ = m.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Started() {
		fmt.Printf("trace %s  span %s  parent %s  %s\n", span.SpanContext().TraceID(), span.SpanContext().SpanID(), span.Parent().SpanID(), span.Name())
	}
}

// newChain returns a manager in which checkout calls billing, which calls ledger.
func newChain(spans sdktrace.SpanProcessor, metrics sdkmetric.Reader) (*clientmanager.Manager, error) {
	telemetry, err := Telemetry(
		sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("example"),
		sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)).Meter("example"))
	if err != nil {
		return nil, err
	}
	m := clientmanager.New(&clientmanager.Options{Interceptors: []clientmanager.Interceptor{telemetry}})

	type none = struct{}
	entry := func(name, tool string, work func(context.Context, none) (none, error)) clientmanager.ServerEntry {
		server := mcp.NewServer(&mcp.Implementation{Name: name}, nil)
		server.AddReceivingMiddleware(clientmanager.Propagate)
		mcp.AddTool(server, &mcp.Tool{Name: tool}, func(ctx context.Context, _ *mcp.CallToolRequest, in none) (*mcp.CallToolResult, none, error) {
			out, err := work(ctx, in)
			if failure := new(clientmanager.Error); errors.As(err, &failure) {
				log.Print(err) // it may quote the neighbour, so the caller gets the summary
				err = errors.New(failure.Summary())
			}
			return nil, out, err
		})
		return clientmanager.ServerEntry{Name: name, Server: server}
	}
	return m, m.RegisterMany(
		entry("checkout", "pay", clientmanager.Bind[none, none](m, "billing", "charge")),
		entry("billing", "charge", clientmanager.Bind[none, none](m, "ledger", "post")),
		entry("ledger", "post", func(context.Context, none) (none, error) { return none{}, nil }),
	)
}
