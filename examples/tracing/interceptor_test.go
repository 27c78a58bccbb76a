package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

func TestOneTraceAcrossThreeServers(t *testing.T) {
	recorder, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	m, err := newChain(recorder, reader)
	require.NoError(t, err)
	defer m.Close()
	_, err = m.CallTool(t.Context(), "checkout", "pay", nil)
	require.NoError(t, err)

	spans := recorder.Started()
	require.Len(t, spans, 3)
	for i, tool := range []string{"pay", "charge", "post"} {
		assert.Equal(t, "tools/call "+tool, spans[i].Name())
		assert.Equal(t, trace.SpanKindClient, spans[i].SpanKind())
		assert.Subset(t, spans[i].Attributes(), []attribute.KeyValue{
			attribute.String("mcp.method.name", "tools/call"), attribute.String("gen_ai.tool.name", tool),
			attribute.String("service.peer.name", []string{"checkout", "billing", "ledger"}[i]),
		})
		assert.Equal(t, spans[0].SpanContext().TraceID(), spans[i].SpanContext().TraceID())
		if i > 0 {
			assert.Equal(t, spans[i-1].SpanContext().SpanID(), spans[i].Parent().SpanID())
		}
	}

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	duration := collected.ScopeMetrics[0].Metrics[0]
	assert.Equal(t, "mcp.client.operation.duration", duration.Name)
	assert.Len(t, duration.Data.(metricdata.Histogram[float64]).DataPoints, 3)
}

func TestErrorType(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	m, err := newChain(recorder, sdkmetric.NewManualReader())
	require.NoError(t, err)
	defer m.Close()
	require.NoError(t, m.Unregister(t.Context(), "ledger"))
	_, _ = m.CallTool(t.Context(), "billing", "charge", nil)
	_, _ = m.CallTool(t.Context(), "billing", "refund", nil)

	for i, want := range []string{"tool_error", "unavailable", "-32602"} {
		assert.Contains(t, recorder.Started()[i].Attributes(), attribute.String("error.type", want))
	}
}
