"""Pushes any signal over OTLP: a queue, retries, and a sender for HTTP or gRPC."""
