apiVersion: 1

providers:
  - name: otel-slurm
    folder: Slurm
    type: file
    options:
      path: /etc/grafana/dashboards
