# Prints every point and event that the agent sends. Use it to see that the agent reaches a Collector.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}

exporters:
  debug:
    verbosity: ${env:DEBUG_VERBOSITY:-detailed} # basic prints one line a request

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [debug]
    logs:
      receivers: [otlp]
      exporters: [debug]
