# Takes the small requests of thousands of node agents, and sends a few large ones on by OTLP: to Mimir,
# to Prometheus 3, or to a Collector with another of these configs. benchmarks/README.md has its cost.
# Lay gateway.yaml over it for TLS and passwords.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}

processors:
  # Above the limit the Collector answers "try later", and each agent keeps its own readings.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-2048}

exporters:
  otlp_http:
    # Mimir's ends in /otlp. Prometheus 3's ends in /api/v1/otlp, and needs --web.enable-otlp-receiver.
    endpoint: ${env:BACKEND_OTLP_ENDPOINT}
    headers:
      X-Scope-OrgID: ${env:MIMIR_TENANT:-anonymous}
    compression: gzip
    timeout: 30s
    # An agent gets its answer only when the backend has given one, and keeps its readings until then. So
    # a restart loses nothing. A queue on disk would send what was under way last, when it is too old.
    retry_on_failure:
      enabled: false
    sending_queue:
      wait_for_result: true
      num_consumers: 1 # oldest first, because a backend refuses a sample that is older than the last
      sizer: items
      queue_size: ${env:QUEUE_POINTS:-1000000} # when it is full, the agents' own queues take over
      batch:
        flush_timeout: 1s # well within the agents' timeout
        min_size: 8000
        max_size: 10000

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
