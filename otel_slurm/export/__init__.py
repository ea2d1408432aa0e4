"""The way out: the SDK's instruments, OTLP and the /metrics server."""
