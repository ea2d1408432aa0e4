# Scrapes the agent, and evaluates the alerts.

global:
  evaluation_interval: 1m

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: otel-slurm
    # Half the agent's interval, so that no reading is missed. A scrape costs Slurm nothing.
    scrape_interval: 30s
    # Add no label named cluster here: the agent sets it, and Prometheus would rename the agent's.
    static_configs:
      - targets: ["127.0.0.1:9464"]
    # For an agent that runs with examples/agent/secure-server.toml:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/site-ca.pem}
    # basic_auth: {username: prometheus, password_file: /etc/prometheus/otel-slurm-password}
