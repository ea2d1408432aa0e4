# promtool test rules node-rules.test.yaml

rule_files: [node-rules.yaml]
evaluation_interval: 1m

tests:
  - name: an hour after its last work
    interval: 1m
    input_series:
      - series: slurm_node_job_gpu_utilization_ratio{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 0.9x9 0x120
      - series: slurm_node_job_gpu_info{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 1x130
      - series: slurm_node_job_gpu_utilization_ratio{cluster="c",node="n2",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="B"}
        values: 0x130
      - series: slurm_node_job_gpu_info{cluster="c",node="n2",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="B"}
        values: 1x130
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobGpusIdle", alertstate="firing"}
        eval_time: 69m
        exp_samples: []
      - expr: ALERTS{alertname="SlurmJobGpusIdle", alertstate="firing"}
        eval_time: 71m
        exp_samples:
          - labels: ALERTS{alertname="SlurmJobGpusIdle", alertstate="firing", severity="warning", cluster="c", job_id="1", user="ada", queue="ml", pool="gpu"}
            value: 1

  - name: one busy GPU on another node
    interval: 1m
    input_series:
      - series: slurm_node_job_gpu_utilization_ratio{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 0x130
      - series: slurm_node_job_gpu_info{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 1x130
      - series: slurm_node_job_gpu_utilization_ratio{cluster="c",node="n2",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="B"}
        values: 0.5x130
      - series: slurm_node_job_gpu_info{cluster="c",node="n2",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="B"}
        values: 1x130
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobGpusIdle", alertstate="firing"}
        eval_time: 120m
        exp_samples: []

  - name: a job that ended just short of the hour, and whose last sample lingers
    interval: 1m
    input_series:
      - series: slurm_node_job_gpu_utilization_ratio{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 0x57
      - series: slurm_node_job_gpu_info{cluster="c",node="n1",job_id="1",user="ada",queue="ml",pool="gpu",gpu_uuid="A"}
        values: 1x57 0
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobGpusIdle", alertstate="firing"}
        eval_time: 61m
        exp_samples: []

  - name: a hung driver
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="c",instance="n1",source="gpus"}
        values: 1x9 0x60
      - series: slurm_agent_source_up{cluster="c",instance="head",source="jobs"}
        values: 0x70
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNodeSourceFailing", alertstate="firing"}
        eval_time: 39m
        exp_samples: []
      - expr: ALERTS{alertname="SlurmNodeSourceFailing", alertstate="firing"}
        eval_time: 41m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNodeSourceFailing", alertstate="firing", severity="warning", cluster="c", instance="n1", source="gpus"}
            value: 1

  - name: Armada's use is the sum over nodes and QOS, with a series that arrives twice counted once
    interval: 1m
    input_series:
      - series: slurm_node_queue_usage{instance="n1-a",cluster="c",node="n1",queue="ml",pool="gpu",priority_class="high",resource_type="cpu"}
        values: 1.5x5
      - series: slurm_node_queue_usage{instance="n1-b",cluster="c",node="n1",queue="ml",pool="gpu",priority_class="high",resource_type="cpu"}
        values: 1.5x5
      - series: slurm_node_queue_usage{instance="n1-a",cluster="c",node="n1",queue="ml",pool="gpu",priority_class="low",resource_type="cpu"}
        values: 2x5
      - series: slurm_node_queue_usage{instance="n2-a",cluster="c",node="n2",queue="ml",pool="gpu",priority_class="high",resource_type="cpu"}
        values: 4x5
      - series: slurm_node_queue_usage{instance="n2-a",cluster="c",node="n2",queue="ml",pool="gpu",priority_class="high",resource_type="memory"}
        values: 1000x5
    promql_expr_test:
      - expr: armada_queue_resource_used
        eval_time: 2m
        exp_samples:
          - labels: armada_queue_resource_used{cluster="c", queue="ml", queueName="ml", pool="gpu", nodeType="default", resourceType="cpu"}
            value: 7.5
          - labels: armada_queue_resource_used{cluster="c", queue="ml", queueName="ml", pool="gpu", nodeType="default", resourceType="memory"}
            value: 1000
