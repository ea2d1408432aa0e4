# promtool test rules examples/prometheus/alerts.test.yaml
#
# Each case holds series that must fire and near misses that must not, and checks one moment at which
# nothing fires. A series has one value a minute: "1x20" is 1 for 20 minutes, "0+3x60" grows by 3.

rule_files: [alerts.yaml]

tests:
  - name: "SlurmMetricsAbsent: the only agent stops"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="a", source="config"}
        values: "1x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmMetricsAbsent", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: ALERTS{alertname="SlurmMetricsAbsent", alertstate="firing", severity="critical"}
            value: 1
      - expr: ALERTS{alertname="SlurmMetricsAbsent", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: "SlurmAgentGone: not when its twin goes on, nor for the name before Slurm first answered"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="bad", source="config"}
        values: "1x20"
      - series: slurm_agent_source_up{cluster="fine", source="config", instance="a"}
        values: "1x20"
      - series: slurm_agent_source_up{cluster="fine", source="config", instance="b"}
        values: "1x40"
      - series: slurm_agent_source_up{cluster="unknown", source="config"}
        values: "0x5"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmAgentGone", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: ALERTS{alertname="SlurmAgentGone", alertstate="firing", severity="critical", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmAgentGone", alertstate="firing"}
        eval_time: 25m
        exp_samples: []

  - name: "SlurmAgentRedundancyLost: not when an agent moves to another host"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="bad", source="config", instance="a"}
        values: "1x380"
      - series: slurm_agent_source_up{cluster="bad", source="config", instance="b"}
        values: "1x430"
      - series: slurm_agent_source_up{cluster="fine", source="config", instance="a"}
        values: "1x380"
      - series: slurm_agent_source_up{cluster="fine", source="config", instance="b"}
        values: "_x380 1x50"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmAgentRedundancyLost", alertstate="firing"}
        eval_time: 7h
        exp_samples:
          - labels: ALERTS{alertname="SlurmAgentRedundancyLost", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmAgentRedundancyLost", alertstate="firing"}
        eval_time: 380m
        exp_samples: []

  - name: "SlurmUnreadable: not while one agent of a pair can read"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="bad", source="jobs"}
        values: "0x15"
      - series: slurm_agent_source_up{cluster="bad", source="shares"}
        values: "0x15"
      - series: slurm_agent_source_up{cluster="fine", source="jobs", instance="a"}
        values: "0x15"
      - series: slurm_agent_source_up{cluster="fine", source="jobs", instance="b"}
        values: "1x15"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmUnreadable", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmUnreadable", alertstate="firing", severity="critical", cluster="bad", source="jobs"}
            value: 1
      - expr: ALERTS{alertname="SlurmUnreadable", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmSourceFailing: also for one agent of a pair; not after a short failure"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="bad", source="shares", instance="a"}
        values: "0x35"
      - series: slurm_agent_source_up{cluster="bad", source="shares", instance="b"}
        values: "1x35"
      - series: slurm_agent_source_up{cluster="fine", source="shares"}
        values: "0x10 1x40"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmSourceFailing", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="SlurmSourceFailing", alertstate="firing", severity="warning", cluster="bad", source="shares"}
            value: 1
      - expr: ALERTS{alertname="SlurmSourceFailing", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmNumbersIncomplete: not after the final 0"
    interval: 1m
    input_series:
      - series: slurm_agent_source_incomplete{cluster="bad", source="jobs", reason="private_data"}
        values: "1x35"
      - series: slurm_agent_source_incomplete{cluster="fine", source="jobs", reason="demand_estimated"}
        values: 1x120
      - series: slurm_agent_source_incomplete{cluster="fine", source="jobs", reason="bad_rows"}
        values: "1x31 0"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNumbersIncomplete", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNumbersIncomplete", alertstate="firing", severity="info", cluster="bad", source="jobs", reason="private_data"}
            value: 1
      - expr: ALERTS{alertname="SlurmNumbersIncomplete", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmNumbersIncomplete: not for what is routine without accounting, nor for what has its own alert"
    interval: 1m
    input_series:
      - series: slurm_agent_source_incomplete{cluster="a", source="jobs", reason="missed_endings"}
        values: "1x40"
      - series: slurm_agent_source_incomplete{cluster="a", source="jobs", reason="partial_runs"}
        values: "1x40"
      - series: slurm_agent_source_incomplete{cluster="a", source="nodes", reason="missed_outages"}
        values: "1x40"
      - series: slurm_agent_source_incomplete{cluster="a", source="state", reason="not_saved"}
        values: "1x40"
      - series: slurm_agent_source_incomplete{cluster="a", source="accounting", reason="skipped_time"}
        values: "1x40"
      - series: slurm_agent_source_incomplete{cluster="a", source="accounting", reason="missing_records"}
        values: "1x40"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNumbersIncomplete", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNumbersIncomplete", alertstate="firing", severity="info", cluster="a", source="jobs", reason="missed_endings"}
            value: 1

  - name: "SlurmStateNotSaved: names the agent of a pair; not for a disk that was full for a moment"
    interval: 1m
    input_series:
      - series: slurm_agent_source_incomplete{cluster="bad", instance="a", source="state", reason="not_saved"}
        values: "1x15"
      - series: slurm_agent_source_incomplete{cluster="bad", instance="b", source="jobs", reason="partial_runs"}
        values: "1x15"
      - series: slurm_agent_source_incomplete{cluster="fine", instance="a", source="state", reason="not_saved"}
        values: "1x2 stale"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmStateNotSaved", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmStateNotSaved", alertstate="firing", severity="warning", cluster="bad", instance="a"}
            value: 1
      - expr: ALERTS{alertname="SlurmStateNotSaved", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmHistoryHasGap: outlasts the flag by six hours; not for what is routine without accounting"
    interval: 1m
    input_series:
      - series: slurm_agent_source_incomplete{cluster="bad", source="accounting", reason="skipped_time"}
        values: "1x9 0 stale"
      - series: slurm_agent_source_incomplete{cluster="fine", source="jobs", reason="partial_runs"}
        values: "1x180"
      - series: slurm_agent_source_incomplete{cluster="fine", source="nodes", reason="missed_outages"}
        values: "1x180"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmHistoryHasGap", alertstate="firing"}
        eval_time: 3h
        exp_samples:
          - labels: ALERTS{alertname="SlurmHistoryHasGap", alertstate="firing", severity="info", cluster="bad", reason="skipped_time"}
            value: 1
      - expr: ALERTS{alertname="SlurmHistoryHasGap", alertstate="firing"}
        eval_time: 7h
        exp_samples: []

  - name: "SlurmHistoryBehind: not while it catches up quickly, nor while accounting is down"
    interval: 1m
    input_series:
      - series: slurm_agent_history_lag_seconds{cluster="bad"}
        values: "1900+60x40"
      - series: slurm_agent_source_up{cluster="bad", source="accounting"}
        values: "1x40"
      - series: slurm_agent_history_lag_seconds{cluster="fine"}
        values: "86400-21600x3 0x37"
      - series: slurm_agent_history_lag_seconds{cluster="down"}
        values: "1900+60x40"
      - series: slurm_agent_source_up{cluster="down", source="accounting"}
        values: "0x40"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmHistoryBehind", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: ALERTS{alertname="SlurmHistoryBehind", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmHistoryBehind", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: "SlurmSeriesFolded: not at 0"
    interval: 1m
    input_series:
      - series: slurm_agent_folded_count{cluster="bad", family="jobs"}
        values: "7x65"
      - series: slurm_agent_folded_count{cluster="fine", family="jobs"}
        values: "0x65"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmSeriesFolded", alertstate="firing"}
        eval_time: 65m
        exp_samples:
          - labels: ALERTS{alertname="SlurmSeriesFolded", alertstate="firing", severity="info", cluster="bad", family="jobs"}
            value: 1
      - expr: ALERTS{alertname="SlurmSeriesFolded", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: "SlurmAgentReloadFailed: not for a file that was fixed at once"
    interval: 1m
    input_series:
      - series: slurm_agent_config_reload_successful{cluster="a", instance="bad"}
        values: "1 0x20"
      - series: slurm_agent_config_reload_successful{cluster="a", instance="fine"}
        values: "1 0x3 1x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmAgentReloadFailed", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmAgentReloadFailed", alertstate="firing", severity="warning", cluster="a", instance="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmAgentReloadFailed", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmExportBacklog: not for a short queue"
    interval: 1m
    input_series:
      - series: slurm_agent_export_backlog{cluster="bad", destination="otlp"}
        values: "0+1x30"
      - series: slurm_agent_export_backlog{cluster="fine", destination="otlp"}
        values: "2x25"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmExportBacklog", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="SlurmExportBacklog", alertstate="firing", severity="warning", cluster="bad", destination="otlp"}
            value: 1
      - expr: ALERTS{alertname="SlurmExportBacklog", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmReadingsLost: not for sent readings, nor for an old loss"
    interval: 1m
    input_series:
      - series: slurm_agent_exports_total{cluster="bad", destination="otlp", outcome="rejected"}
        values: "0x10 1x60"
      - series: slurm_agent_exports_total{cluster="fine", destination="otlp", outcome="sent"}
        values: "0+1x70"
      - series: slurm_agent_exports_total{cluster="fine", destination="otlp", outcome="dropped"}
        values: "4x60"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmReadingsLost", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmReadingsLost", alertstate="firing", severity="warning", cluster="bad", destination="otlp", outcome="rejected"}
            value: 1
      - expr: ALERTS{alertname="SlurmReadingsLost", alertstate="firing"}
        eval_time: 60m
        exp_samples: []

  - name: "SlurmEventsLost: not for sent events, nor for an old loss"
    interval: 1m
    input_series:
      - series: slurm_agent_export_events_total{cluster="bad", destination="otlp", outcome="rejected"}
        values: "0x10 1x60"
      - series: slurm_agent_export_events_total{cluster="fine", destination="otlp", outcome="sent"}
        values: "0+1x70"
      - series: slurm_agent_export_events_total{cluster="fine", destination="otlp", outcome="dropped"}
        values: "4x60"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmEventsLost", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmEventsLost", alertstate="firing", severity="warning", cluster="bad", destination="otlp", outcome="rejected"}
            value: 1
      - expr: ALERTS{alertname="SlurmEventsLost", alertstate="firing"}
        eval_time: 60m
        exp_samples: []

  - name: "SlurmControllerDown: not while the backup answers"
    interval: 1m
    input_series:
      - series: slurm_controller_up{cluster="bad", controller="ctl1", role="primary"}
        values: "0x5"
      - series: slurm_controller_up{cluster="bad", controller="ctl2", role="backup"}
        values: "0x5"
      - series: slurm_controller_up{cluster="fine", controller="ctl1", role="primary"}
        values: "0x5"
      - series: slurm_controller_up{cluster="fine", controller="ctl2", role="backup"}
        values: "1x5"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmControllerDown", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: ALERTS{alertname="SlurmControllerDown", alertstate="firing", severity="critical", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmControllerDown", alertstate="firing"}
        eval_time: 1m
        exp_samples: []

  - name: "SlurmControllerRedundancyLost: not when both are down, which is another alert"
    interval: 1m
    input_series:
      - series: slurm_controller_up{cluster="bad", controller="ctl1", role="primary"}
        values: "0x15"
      - series: slurm_controller_up{cluster="bad", controller="ctl2", role="backup"}
        values: "1x15"
      - series: slurm_controller_up{cluster="fine", controller="ctl1", role="primary"}
        values: "1x15"
      - series: slurm_controller_up{cluster="fine", controller="ctl2", role="backup"}
        values: "1x15"
      - series: slurm_controller_up{cluster="dead", controller="ctl1", role="primary"}
        values: "0x15"
      - series: slurm_controller_up{cluster="dead", controller="ctl2", role="backup"}
        values: "0x15"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmControllerRedundancyLost", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmControllerRedundancyLost", alertstate="firing", severity="warning", cluster="bad", controller="ctl1", role="primary"}
            value: 1
      - expr: ALERTS{alertname="SlurmControllerRedundancyLost", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmControllerBusy: a pair of agents does not double the count"
    interval: 1m
    input_series:
      - series: slurm_scheduler_thread_count{cluster="bad"}
        values: "200x15"
      - series: slurm_scheduler_thread_count{cluster="fine", instance="a"}
        values: "60x15"
      - series: slurm_scheduler_thread_count{cluster="fine", instance="b"}
        values: "60x15"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmControllerBusy", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmControllerBusy", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmControllerBusy", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmUserHammersController: not for a burst, the nodes' own calls, the folded users, or a pair that sees 6 a second each"
    interval: 1m
    input_series:
      - series: slurm_user_rpc_calls_total{cluster="a", user="ann"}
        values: "0+900x25"
      - series: slurm_user_rpc_calls_total{cluster="a", user="bob"}
        values: "0+9000x3 27000x22"
      - series: slurm_user_rpc_calls_total{cluster="a", user="root"}
        values: "0+9000x25"
      - series: slurm_user_rpc_calls_total{cluster="a", user="(other)"}
        values: "0+9000x25"
      - series: slurm_user_rpc_calls_total{cluster="a", user="cy", instance="a"}
        values: "0+360x25"
      - series: slurm_user_rpc_calls_total{cluster="a", user="cy", instance="b"}
        values: "0+360x25"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmUserHammersController", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="SlurmUserHammersController", alertstate="firing", severity="warning", cluster="a", user="ann"}
            value: 1
      - expr: ALERTS{alertname="SlurmUserHammersController", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmControllerPolled: not for light polling, nor for calls that do work"
    interval: 1m
    input_series:
      - series: slurm_rpc_time_seconds_total{cluster="a", rpc="REQUEST_JOB_INFO_SINGLE"}
        values: "0+45x25"
      - series: slurm_rpc_time_seconds_total{cluster="a", rpc="REQUEST_NODE_INFO"}
        values: "0+20x25"
      - series: slurm_rpc_time_seconds_total{cluster="a", rpc="REQUEST_SUBMIT_BATCH_JOB"}
        values: "0+90x25"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmControllerPolled", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="SlurmControllerPolled", alertstate="firing", severity="warning", cluster="a", rpc="REQUEST_JOB_INFO_SINGLE"}
            value: 1
      - expr: ALERTS{alertname="SlurmControllerPolled", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmAccountingDown: not while one agent of a pair can read, nor for another source"
    interval: 1m
    input_series:
      - series: slurm_agent_source_up{cluster="bad", source="accounting"}
        values: "0x15"
      - series: slurm_agent_source_up{cluster="fine", source="accounting", instance="a"}
        values: "0x15"
      - series: slurm_agent_source_up{cluster="fine", source="accounting", instance="b"}
        values: "1x15"
      - series: slurm_agent_source_up{cluster="other", source="shares"}
        values: "0x15"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmAccountingDown", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmAccountingDown", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmAccountingDown", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmAccountingBacklog: not for messages to nodes"
    interval: 1m
    input_series:
      - series: slurm_scheduler_backlog{cluster="bad", kind="dbd"}
        values: "5000x20"
      - series: slurm_scheduler_backlog{cluster="fine", kind="dbd"}
        values: "10x20"
      - series: slurm_scheduler_backlog{cluster="fine", kind="agent"}
        values: "5000x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmAccountingBacklog", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmAccountingBacklog", alertstate="firing", severity="critical", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmAccountingBacklog", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmNodeMessageBacklog: not for messages to slurmdbd"
    interval: 1m
    input_series:
      - series: slurm_scheduler_backlog{cluster="bad", kind="agent"}
        values: "900x20"
      - series: slurm_scheduler_backlog{cluster="fine", kind="agent"}
        values: "10x20"
      - series: slurm_scheduler_backlog{cluster="fine", kind="dbd"}
        values: "900x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNodeMessageBacklog", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNodeMessageBacklog", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmNodeMessageBacklog", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmSchedulerStalled: not with an empty queue, nor when sdiag cannot be read"
    interval: 1m
    input_series:
      - series: slurm_scheduler_cycles_total{cluster="bad", scheduler="main"}
        values: "0+1x10 10x40"
      - series: slurm_pool_pending_count{cluster="bad", pool="batch", cause="capacity"}
        values: "5x40"
      - series: slurm_scheduler_cycles_total{cluster="fine", scheduler="main"}
        values: "0+1x50"
      - series: slurm_pool_pending_count{cluster="fine", pool="batch", cause="capacity"}
        values: "5x40"
      - series: slurm_scheduler_cycles_total{cluster="empty", scheduler="main"}
        values: "10x40"
      - series: slurm_pool_pending_count{cluster="empty", pool="batch", cause="capacity"}
        values: "0x40"
      - series: slurm_scheduler_cycles_total{cluster="unread", scheduler="main"}
        values: "0+1x10"
      - series: slurm_pool_pending_count{cluster="unread", pool="batch", cause="capacity"}
        values: "5x40"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmSchedulerStalled", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: ALERTS{alertname="SlurmSchedulerStalled", alertstate="firing", severity="critical", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmSchedulerStalled", alertstate="firing"}
        eval_time: 15m
        exp_samples: []

  - name: "SlurmBackfillFallsShort: not for a short queue"
    interval: 1m
    input_series:
      - series: slurm_scheduler_cycle_depth{cluster="bad", scheduler="backfill", statistic="last"}
        values: "500x125"
      - series: slurm_scheduler_queue_length{cluster="bad", scheduler="backfill"}
        values: "9000x125"
      - series: slurm_scheduler_cycle_depth{cluster="fine", scheduler="backfill", statistic="last"}
        values: "500x125"
      - series: slurm_scheduler_queue_length{cluster="fine", scheduler="backfill"}
        values: "600x125"
      - series: slurm_scheduler_cycle_depth{cluster="small", scheduler="backfill", statistic="last"}
        values: "2x125"
      - series: slurm_scheduler_queue_length{cluster="small", scheduler="backfill"}
        values: "40x125"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmBackfillFallsShort", alertstate="firing"}
        eval_time: 125m
        exp_samples:
          - labels: ALERTS{alertname="SlurmBackfillFallsShort", alertstate="firing", severity="info", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmBackfillFallsShort", alertstate="firing"}
        eval_time: 1h
        exp_samples: []

  - name: "SlurmJobTableNearlyFull: the states add up, and a pair of agents does not"
    interval: 1m
    input_series:
      - series: slurm_cluster_job_count{cluster="bad", state="pending"}
        values: "8000x15"
      - series: slurm_cluster_job_count{cluster="bad", state="running"}
        values: "1500x15"
      - series: slurm_cluster_job_limit{cluster="bad"}
        values: "10000x15"
      - series: slurm_cluster_job_count{cluster="fine", state="pending", instance="a"}
        values: "5000x15"
      - series: slurm_cluster_job_count{cluster="fine", state="running", instance="a"}
        values: "1000x15"
      - series: slurm_cluster_job_limit{cluster="fine", instance="a"}
        values: "10000x15"
      - series: slurm_cluster_job_count{cluster="fine", state="pending", instance="b"}
        values: "5000x15"
      - series: slurm_cluster_job_count{cluster="fine", state="running", instance="b"}
        values: "1000x15"
      - series: slurm_cluster_job_limit{cluster="fine", instance="b"}
        values: "10000x15"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobTableNearlyFull", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="SlurmJobTableNearlyFull", alertstate="firing", severity="critical", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmJobTableNearlyFull", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: "SlurmNodesDown: not for drained nodes"
    interval: 1m
    input_series:
      - series: slurm_cluster_node_count{cluster="bad", state="down"}
        values: "0x20"
      - series: slurm_cluster_node_count{cluster="bad", state="not_responding"}
        values: "2x20"
      - series: slurm_cluster_node_count{cluster="fine", state="down"}
        values: "0x20"
      - series: slurm_cluster_node_count{cluster="fine", state="drained"}
        values: "5x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNodesDown", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNodesDown", alertstate="firing", severity="warning", cluster="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmNodesDown", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmNodeFlapping: not for three outages, although two agents see them"
    interval: 1m
    input_series:
      - series: slurm_node_outage_count{cluster="a", node="n1"}
        values: "1+1x5"
      - series: slurm_node_outage_count{cluster="a", node="n2", instance="a"}
        values: "3x5"
      - series: slurm_node_outage_count{cluster="a", node="n2", instance="b"}
        values: "3x5"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNodeFlapping", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNodeFlapping", alertstate="firing", severity="warning", cluster="a", node="n1"}
            value: 1
      - expr: ALERTS{alertname="SlurmNodeFlapping", alertstate="firing"}
        eval_time: 2m
        exp_samples: []

  - name: "SlurmNodeFailsEveryJob: not for users' mistakes, a short streak or a drained node, and not for ever"
    interval: 1m
    input_series:
      - series: slurm_node_failure_streak{cluster="a", node="n1"}
        values: "_x5 12x90"
      - series: slurm_node_failure_weight{cluster="a", node="n1"}
        values: "_x5 9x90"
      - series: slurm_node_failure_streak{cluster="a", node="script"}
        values: "500x95"
      - series: slurm_node_failure_weight{cluster="a", node="script"}
        values: "3x95"
      - series: slurm_node_failure_streak{cluster="a", node="array"} # an array of 8, and a job of two other users each
        values: "_x5 10x90"
      - series: slurm_node_failure_weight{cluster="a", node="array"}
        values: "_x5 5x90"
      - series: slurm_node_failure_streak{cluster="a", node="arrays"} # two users' arrays of 40, and a third user's job
        values: "_x5 81x90"
      - series: slurm_node_failure_weight{cluster="a", node="arrays"}
        values: "_x5 7x90"
      - series: slurm_node_failure_streak{cluster="a", node="short"}
        values: "9x95"
      - series: slurm_node_failure_weight{cluster="a", node="short"}
        values: "9x95"
      - series: slurm_node_failure_streak{cluster="a", node="drained"}
        values: "_x5 12x90"
      - series: slurm_node_failure_weight{cluster="a", node="drained"}
        values: "_x5 9x90"
      - series: slurm_node_fault_age_seconds{cluster="a", node="drained", state="drained", reason="disk"}
        values: "0+60x95"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmNodeFailsEveryJob", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - labels: ALERTS{alertname="SlurmNodeFailsEveryJob", alertstate="firing", severity="critical", cluster="a", node="n1"}
            value: 1
      - expr: ALERTS{alertname="SlurmNodeFailsEveryJob", alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertname="SlurmNodeFailsEveryJob", alertstate="firing"}
        eval_time: 90m
        exp_samples: []

  - name: "SlurmPoolNodesLost: not for planned maintenance, nor for a tiny pool"
    interval: 1m
    input_series:
      - series: slurm_pool_node_count{cluster="a", pool="bad", state="down"}
        values: "2x20"
      - series: slurm_pool_node_count{cluster="a", pool="bad", state="drained"}
        values: "2x20"
      - series: slurm_pool_node_count{cluster="a", pool="bad", state="idle"}
        values: "6x20"
      - series: slurm_pool_node_count{cluster="a", pool="fine", state="down"}
        values: "1x20"
      - series: slurm_pool_node_count{cluster="a", pool="fine", state="maintenance"}
        values: "9x20"
      - series: slurm_pool_node_count{cluster="a", pool="tiny", state="down"}
        values: "1x20"
      - series: slurm_pool_node_count{cluster="a", pool="tiny", state="idle"}
        values: "1x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmPoolNodesLost", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="SlurmPoolNodesLost", alertstate="firing", severity="critical", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmPoolNodesLost", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmGpusUnavailable: each type on its own"
    interval: 1m
    input_series:
      - series: slurm_cluster_gpu_amount{cluster="a", gpu_type="h100", state="unavailable"}
        values: "4x65"
      - series: slurm_cluster_gpu_amount{cluster="a", gpu_type="h100", state="allocated"}
        values: "4x65"
      - series: slurm_cluster_gpu_amount{cluster="a", gpu_type="a100", state="unavailable"}
        values: "4x65"
      - series: slurm_cluster_gpu_amount{cluster="a", gpu_type="a100", state="allocated"}
        values: "96x65"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmGpusUnavailable", alertstate="firing"}
        eval_time: 65m
        exp_samples:
          - labels: ALERTS{alertname="SlurmGpusUnavailable", alertstate="firing", severity="warning", cluster="a", gpu_type="h100"}
            value: 1
      - expr: ALERTS{alertname="SlurmGpusUnavailable", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: "SlurmDrainForgotten: not for a new drain, nor for one that was resumed"
    interval: 1m
    input_series:
      - series: slurm_pool_fault_age_seconds{cluster="a", pool="bad", state="drained", statistic="max"}
        values: "700000x70"
      - series: slurm_pool_fault_age_seconds{cluster="a", pool="fine", state="drained", statistic="max"}
        values: "3600x70"
      - series: slurm_pool_fault_age_seconds{cluster="a", pool="resumed", state="drained", statistic="max"}
        values: "700000x50"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmDrainForgotten", alertstate="firing"}
        eval_time: 70m
        exp_samples:
          - labels: ALERTS{alertname="SlurmDrainForgotten", alertstate="firing", severity="info", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmDrainForgotten", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: "SlurmPoolClosed: not for the zeros of an open pool"
    interval: 1m
    input_series:
      - series: slurm_pool_status{cluster="a", pool="bad", state="up"}
        values: "0x35"
      - series: slurm_pool_status{cluster="a", pool="bad", state="down"}
        values: "1x35"
      - series: slurm_pool_status{cluster="a", pool="fine", state="up"}
        values: "1x35"
      - series: slurm_pool_status{cluster="a", pool="fine", state="down"}
        values: "0x35"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmPoolClosed", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="SlurmPoolClosed", alertstate="firing", severity="warning", cluster="a", pool="bad", state="down"}
            value: 1
      - expr: ALERTS{alertname="SlurmPoolClosed", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmJobsWaitTooLong: not for a limit, nor for a value that lingers after the job started"
    interval: 1m
    input_series:
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="bad", cause="capacity", resource_type="cpu", statistic="max"}
        values: "300000x35"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="fine", cause="capacity", resource_type="cpu", statistic="max"}
        values: "3600x35"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="limited", cause="limit", resource_type="cpu", statistic="max"}
        values: "300000x35"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="started", cause="capacity", resource_type="cpu", statistic="max"}
        values: "300000x20"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobsWaitTooLong", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="SlurmJobsWaitTooLong", alertstate="firing", severity="info", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmJobsWaitTooLong", alertstate="firing"}
        eval_time: 24m
        exp_samples: []

  - name: "SlurmIdleWhileJobsWait: not in a full pool, nor for short waits, nor where the jobs wait for GPUs"
    interval: 1m
    input_series:
      - series: slurm_pool_resource_amount{cluster="a", pool="bad", resource_type="cpu", state="idle"}
        values: "80x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="bad", resource_type="cpu", state="allocated"}
        values: "20x65"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="bad", cause="capacity", resource_type="cpu", statistic="median"}
        values: "7200x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="full", resource_type="cpu", state="idle"}
        values: "5x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="full", resource_type="cpu", state="allocated"}
        values: "95x65"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="full", cause="capacity", resource_type="cpu", statistic="median"}
        values: "7200x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="quick", resource_type="cpu", state="idle"}
        values: "80x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="quick", resource_type="cpu", state="allocated"}
        values: "20x65"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="quick", cause="capacity", resource_type="cpu", statistic="median"}
        values: "60x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="gpu", resource_type="cpu", state="idle"}
        values: "80x65"
      - series: slurm_pool_resource_amount{cluster="a", pool="gpu", resource_type="cpu", state="allocated"}
        values: "20x65"
      - series: slurm_pool_wait_age_seconds{cluster="a", pool="gpu", cause="capacity", resource_type="cpu", statistic="median"}
        values: "7200x65"
      - series: slurm_pool_demand{cluster="a", pool="gpu", cause="capacity", resource_type="gpu"}
        values: "8x65"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmIdleWhileJobsWait", alertstate="firing"}
        eval_time: 65m
        exp_samples:
          - labels: ALERTS{alertname="SlurmIdleWhileJobsWait", alertstate="firing", severity="warning", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmIdleWhileJobsWait", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: "SlurmJobsFailing: not for a small part, nor for a few jobs"
    interval: 1m
    input_series:
      - series: slurm_job_endings_total{cluster="a", pool="bad", queue="ml", state="failed"}
        values: "0+3x60"
      - series: slurm_job_endings_total{cluster="a", pool="bad", queue="chem", state="completed"}
        values: "0+1x60"
      - series: slurm_job_endings_total{cluster="a", pool="fine", queue="ml", state="failed"}
        values: "0+1x60"
      - series: slurm_job_endings_total{cluster="a", pool="fine", queue="chem", state="completed"}
        values: "0+9x60"
      - series: slurm_job_endings_total{cluster="a", pool="few", queue="ml", state="failed"}
        values: "0x30 5x30"
      - series: slurm_job_endings_total{cluster="a", pool="few", queue="chem", state="completed"}
        values: "0x60"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobsFailing", alertstate="firing"}
        eval_time: 1h
        exp_samples:
          - labels: ALERTS{alertname="SlurmJobsFailing", alertstate="firing", severity="warning", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmJobsFailing", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmJobsRequeued: a pair of agents does not double the count"
    interval: 1m
    input_series:
      - series: slurm_job_requeues_total{cluster="a", pool="bad", queue="ml"}
        values: "0+3x60"
      - series: slurm_job_requeues_total{cluster="a", pool="fine", queue="ml", instance="a"}
        values: "0x10 40x50"
      - series: slurm_job_requeues_total{cluster="a", pool="fine", queue="ml", instance="b"}
        values: "0x10 40x50"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmJobsRequeued", alertstate="firing"}
        eval_time: 1h
        exp_samples:
          - labels: ALERTS{alertname="SlurmJobsRequeued", alertstate="firing", severity="warning", cluster="a", pool="bad"}
            value: 1
      - expr: ALERTS{alertname="SlurmJobsRequeued", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmQueueBudgetNearlySpent: not for a limit on running jobs, nor for a closed account"
    interval: 1m
    input_series:
      - series: slurm_queue_limit_usage{cluster="a", queue="bad", limit="GrpTRESMins", resource_type="cpu"}
        values: "95x35"
      - series: slurm_queue_limit{cluster="a", queue="bad", limit="GrpTRESMins", resource_type="cpu"}
        values: "100x35"
      - series: slurm_queue_limit_usage{cluster="a", queue="fine", limit="GrpTRESMins", resource_type="cpu"}
        values: "50x35"
      - series: slurm_queue_limit{cluster="a", queue="fine", limit="GrpTRESMins", resource_type="cpu"}
        values: "100x35"
      - series: slurm_queue_limit_usage{cluster="a", queue="busy", limit="GrpTRES", resource_type="cpu"}
        values: "100x35"
      - series: slurm_queue_limit{cluster="a", queue="busy", limit="GrpTRES", resource_type="cpu"}
        values: "100x35"
      - series: slurm_queue_limit_usage{cluster="a", queue="closed", limit="GrpTRESMins", resource_type="cpu"}
        values: "5x35"
      - series: slurm_queue_limit{cluster="a", queue="closed", limit="GrpTRESMins", resource_type="cpu"}
        values: "0x35"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmQueueBudgetNearlySpent", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="SlurmQueueBudgetNearlySpent", alertstate="firing", severity="info", cluster="a", queue="bad", resource_type="cpu"}
            value: 1
      - expr: ALERTS{alertname="SlurmQueueBudgetNearlySpent", alertstate="firing"}
        eval_time: 10m
        exp_samples: []

  - name: "SlurmLicenseExhausted: also when all that is left is reserved; not for a licence that nobody uses"
    interval: 1m
    input_series:
      - series: slurm_license_count{cluster="a", license="matlab", state="free"}
        values: "0x245"
      - series: slurm_license_count{cluster="a", license="matlab", state="reserved"}
        values: "6x245"
      - series: slurm_license_count{cluster="a", license="ansys", state="free"}
        values: "4x245"
      - series: slurm_license_count{cluster="a", license="ansys", state="used"}
        values: "0x245"
    promql_expr_test:
      - expr: ALERTS{alertname="SlurmLicenseExhausted", alertstate="firing"}
        eval_time: 245m
        exp_samples:
          - labels: ALERTS{alertname="SlurmLicenseExhausted", alertstate="firing", severity="info", cluster="a", license="matlab"}
            value: 1
      - expr: ALERTS{alertname="SlurmLicenseExhausted", alertstate="firing"}
        eval_time: 1h
        exp_samples: []
