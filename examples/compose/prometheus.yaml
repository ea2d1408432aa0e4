global:
  scrape_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: otel-slurm
    static_configs:
      - targets: ["agent:9464"]
