// Tracing sends a call through two servers, and prints the spans of its one trace.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/clientmanagerotel"
)

func main() {
	spans := tracetest.NewSpanRecorder() // use an exporter in production
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Started() {
		fmt.Printf("trace %s  span %s  parent %s  %s\n", span.SpanContext().TraceID(), span.SpanContext().SpanID(), span.Parent().SpanID(), span.Name())
	}
}

func run(ctx context.Context) error {
	m := clientmanager.New(&clientmanager.Options{Interceptors: []clientmanager.Interceptor{clientmanagerotel.Interceptor()}})
	defer m.Close()
	if _, err := clientmanagerotel.Observe(m); err != nil {
		return err
	}

	err := m.RegisterMany(
		newEntry("checkout", "pay", clientmanager.Bind[none, none](m, "billing", "charge")),
		newEntry("billing", "charge", func(context.Context, none) (none, error) { return none{}, nil }),
	)
	if err == nil {
		_, err = clientmanager.Call[none](ctx, m, "checkout", "pay", nil)
	}
	return err
}

type none = struct{}

// newEntry returns a server with one tool, which passes on the trace of its caller.
func newEntry(name, tool string, work func(context.Context, none) (none, error)) clientmanager.ServerEntry {
	server := mcp.NewServer(&mcp.Implementation{Name: name}, nil)
	server.AddReceivingMiddleware(clientmanager.Propagate)
	mcp.AddTool(server, &mcp.Tool{Name: tool}, func(ctx context.Context, _ *mcp.CallToolRequest, in none) (*mcp.CallToolResult, none, error) {
		out, err := work(ctx, in)
		return nil, out, err
	})
	return clientmanager.ServerEntry{Name: name, Server: server}
}
