# Sends to Grafana Cloud through a queue on disk, which outlasts outages and restarts.
# Needs GRAFANA_CLOUD_ENDPOINT (the URL that ends in /otlp), GRAFANA_CLOUD_INSTANCE_ID and
# GRAFANA_CLOUD_TOKEN (with the scope metrics:write, and logs:write for events).

extensions:
  basicauth/grafana_cloud:
    client_auth:
      username: ${env:GRAFANA_CLOUD_INSTANCE_ID}
      password: ${env:GRAFANA_CLOUD_TOKEN}
  file_storage:
    directory: ${env:QUEUE_DIRECTORY:-/var/lib/otelcol/queue}
    create_directory: true
    fsync: true # the agent forgets a reading once the Collector has accepted it

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}

# No batch processor: it would accept readings while they are only in memory.
processors:
  # Above the limit the Collector answers "try later", and the agent keeps the readings.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-512}

exporters:
  otlp_http/grafana_cloud:
    endpoint: ${env:GRAFANA_CLOUD_ENDPOINT}
    auth:
      authenticator: basicauth/grafana_cloud
    compression: gzip
    timeout: 30s
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s # never give up; the default drops a request after five minutes
    sending_queue:
      storage: file_storage
      num_consumers: 1 # oldest first
      sizer: bytes
      queue_size: ${env:QUEUE_BYTES:-4294967296} # when it is full, the agent's own queue takes over

service:
  extensions: [basicauth/grafana_cloud, file_storage]
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/grafana_cloud]
    logs: # it gets a queue of its own
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/grafana_cloud]
