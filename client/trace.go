package client

import (
	"context"
	"maps"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// InjectTrace returns a copy of headers with the W3C trace context of ctx's OpenTelemetry span,
// or headers itself if there is no span. Sends call it.
func InjectTrace(ctx context.Context, headers map[string]string) map[string]string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return headers
	}
	traced := make(map[string]string, len(headers)+2)
	maps.Copy(traced, headers)
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(traced))
	return traced
}

func extractTrace(ctx context.Context, headers map[string]string) context.Context {
	if len(headers) == 0 {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(headers))
}
