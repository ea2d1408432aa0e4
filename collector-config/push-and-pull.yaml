# Pushes to a central store, and serves the same series to a Prometheus that scrapes.
#
# Scrape this Collector in place of the agent, with honor_labels: true. Both copies of a sample then
# have the same labels and timestamp, so a store that gets both still holds one series.
#
# Readings wait on disk, in QUEUE_DIRECTORY. So that the Collector pauses between tries after HTTP 429,
# start it with --feature-gates=exporter.prometheusremotewritexporter.RetryOn429.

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
      max_elapsed_time: 0s # never give up
    # The agent forgets a reading once it is accepted, so it goes to disk first and to no queue in memory.
    remote_write_queue:
      enabled: false
    wal:
      # The log has no lock, so each Collector of a host has a folder of its own.
      directory: ${env:QUEUE_DIRECTORY:-/var/lib/otelcol/queue}/${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}
      buffer_size: 1 # or later requests would overtake one that got 429, which is then too old
  prometheus:
    endpoint: ${env:PROMETHEUS_LISTEN:-127.0.0.1:8889}
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true
    send_timestamps: true
  otlp_http/events: # used only if an agent sends events
    logs_endpoint: ${env:LOGS_URL:-http://127.0.0.1:3100/otlp/v1/logs} # Loki's
    headers:
      X-Scope-OrgID: ${env:MIMIR_TENANT:-anonymous}
    # The backend's answer goes back to the agent, which keeps the events in order until they are taken.
    retry_on_failure:
      enabled: false
    sending_queue:
      enabled: false

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus_remote_write, prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/events]
