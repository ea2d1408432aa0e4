# The agent on its demo recording, with Prometheus, the alerts, and Grafana with the dashboards.
#   docker compose -f examples/compose/compose.yaml up --build
# Then open http://127.0.0.1:3000. Grafana asks for no login, so its port stays on loopback.

name: otel-slurm

services:
  agent:
    build:
      context: ../..
      dockerfile: examples/container/Containerfile
    command: [run, --demo, --interval, "15"]
    read_only: true
    cap_drop: [ALL]
    volumes:
      - agent-state:/var/lib/otel-slurm # the image's state directory

  prometheus:
    image: prom/prometheus:v2.53.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d # with the default of 15 days, a month's hours would be half
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slurm-overview.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/slurm.yaml:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  agent-state:
