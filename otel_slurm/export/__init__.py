"""All that knows OpenTelemetry: the instruments, OTLP and the /metrics server."""
