package main

import (
	"fmt"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/clientmanagerotel"
)

// telemetry measures what clientmanagerotel's interceptor adds to a call in memory. With
// providers, every span is sampled and none is exported, and the server decodes the trace.
func telemetry() {
	withProviders := clientmanagerotel.Interceptor(
		clientmanagerotel.WithTracerProvider(sdktrace.NewTracerProvider()),
		clientmanagerotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))),
	)
	var calls []func()
	for _, interceptors := range [][]clientmanager.Interceptor{nil, {clientmanagerotel.Interceptor()}, {withProviders}} {
		m := clientmanager.New(&clientmanager.Options{Interceptors: interceptors})
		defer m.Close()
		check(m.Register(clientmanager.ServerEntry{Name: "s", Server: sdkServer()}))
		calls = append(calls, viaManager(m).checked("64B"))
	}
	scores := race(1, calls...)
	added := table{columns: []string{"Added to a call in memory", "Microseconds", "Allocations"}}
	for i, title := range []string{"telemetry, without providers", "telemetry, with providers"} {
		with, without := scores[i+1], scores[0]
		added.add(title, fmt.Sprintf("%.1f", 1e6/with.rate-1e6/without.rate), whole(with.allocs-without.allocs))
	}
}
