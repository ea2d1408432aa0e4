# Adds TLS and passwords to the receivers, for a Collector that agents reach over a network.
# It is laid over remote-write.yaml or push-and-pull.yaml:
#   otelcol-slurm --config remote-write.yaml --config gateway.yaml

extensions:
  basicauth/agents:
    htpasswd:
      file: ${env:GATEWAY_HTPASSWD_FILE}

receivers:
  otlp:
    protocols:
      http: &guarded
        tls:
          cert_file: ${env:GATEWAY_CERT_FILE}
          key_file: ${env:GATEWAY_KEY_FILE}
        auth:
          authenticator: basicauth/agents
      grpc: *guarded

service:
  # A list replaces the one below it. Over grafana-cloud.yaml, add that file's two extensions here.
  extensions: [basicauth/agents]
