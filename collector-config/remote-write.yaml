# Sends to Prometheus or Mimir by remote write, and events to Loki or VictoriaLogs.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}

processors:
  # Above the limit the Collector answers "try later", and the agent keeps the readings.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-512}

exporters:
  prometheus_remote_write:
    http:
      # Prometheus needs --web.enable-remote-write-receiver. For Mimir the path is /api/v1/push.
      endpoint: ${env:REMOTE_WRITE_URL:-http://127.0.0.1:9090/api/v1/write}
      headers:
        X-Scope-OrgID: ${env:MIMIR_TENANT:-anonymous}
    timeout: 30s
    # These two give the names and labels of the agent's own page.
    translation_strategy: UnderscoreEscapingWithSuffixes
    disable_scope_info: true
    # Prometheus refuses a sample that is older than the last one of its series.
    max_batch_request_parallelism: 1
    retry_on_failure:
      max_elapsed_time: 0s # never give up; the queue is in memory, so a restart empties it
  otlp_http/events: # used only if an agent sends events
    logs_endpoint: ${env:LOGS_URL:-http://127.0.0.1:3100/otlp/v1/logs} # Loki's
    headers:
      X-Scope-OrgID: ${env:MIMIR_TENANT:-anonymous}
    retry_on_failure:
      max_elapsed_time: 0s
    sending_queue:
      num_consumers: 1 # oldest first
      sizer: bytes
      queue_size: 33554432 # small, so that waiting events never take the memory that metrics need

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus_remote_write]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/events]
