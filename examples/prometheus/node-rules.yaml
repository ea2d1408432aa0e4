# Rules for the metrics of `otel-slurm node`. docs/guides/nodes.md explains them.
#
# "max by" merges a series that arrives twice, both pushed and scraped.

groups:
  - name: slurm-node-agents
    rules:
      # One busy GPU, on any of its nodes, clears the job. MIG and shared GPUs have no utilization.
      - alert: SlurmJobGpusIdle
        # Fires when all of a job's GPUs are idle. It needs the family node_jobs.
        expr: |
          max by (cluster, job_id, user, queue, pool) (
            slurm_node_job_gpu_utilization_ratio
            and on (cluster, node, job_id, gpu_uuid) slurm_node_job_gpu_info == 1
          ) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} of {{ $labels.user }} (account {{ $labels.queue }}) has left its GPUs idle for an hour
          action: Look at the job's dashboard, then ask its user whether it still needs them.

      - alert: SlurmNodeSourceFailing
        # Fires when a node's agent cannot read its cgroups or its GPUs.
        expr: min by (cluster, instance, source) (slurm_agent_source_up{source=~"cgroups|gpus"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The node agent on {{ $labels.instance }} cannot read its {{ $labels.source }}
          action: Run `otel-slurm node check` there. A GPU query that is stuck usually means that a GPU has failed.

  # Leave this group out if a cluster's agent runs with both the armada profile and the usage family,
  # which give the same name.
  - name: slurm-armada
    rules:
      - record: armada_queue_resource_used
        expr: |
          sum by (cluster, queue, queueName, pool, resourceType) (
            label_replace(label_replace(
              max by (cluster, node, queue, pool, priority_class, resource_type) (slurm_node_queue_usage),
            "queueName", "$1", "queue", "(?s)(.*)"), "resourceType", "$1", "resource_type", "(.*)")
          )
        labels: {nodeType: default}
