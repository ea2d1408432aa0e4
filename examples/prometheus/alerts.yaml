# Alerts for Slurm. critical: wake someone. warning: look today. info: look this week.
#
# The thresholds suit a cluster of some hundred nodes; docs/guides/dashboards.md says how to change them.
# `make docs` copies each "Fires when" comment to docs/reference/alerts.md.
# "max by" merges the agents of a redundant pair, and a sum stays within one job and instance.

groups:
  # When the agent cannot read a source, the rules on its metrics fall silent. These speak for them.
  - name: slurm-agent
    rules:
      - alert: SlurmMetricsAbsent
        # Fires when no agent reports any cluster.
        expr: absent(slurm_agent_source_up{source!~"cgroups|gpus"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No agent reports any Slurm cluster
          action: Run `otel-slurm check` on the agent's host, then look at the scrape target or the Collector.

      # "unknown" is a cluster's name only until Slurm first answers.
      - alert: SlurmAgentGone
        # Fires when a cluster seen in the last day has no agent.
        expr: |
          max by (cluster) (last_over_time(slurm_agent_source_up{source="config", cluster!="unknown"}[1d]))
          unless on (cluster) slurm_agent_source_up{source="config"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No agent reports {{ $labels.cluster }} any more
          action: Run `systemctl status otel-slurm` and `otel-slurm check` on the agent's host.

      - alert: SlurmAgentRedundancyLost
        # Fires when a cluster has fewer agents than six hours ago.
        expr: |
          count by (cluster) (slurm_agent_source_up{source="config"})
          < count by (cluster) (slurm_agent_source_up{source="config"} offset 6h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Fewer agents report {{ $labels.cluster }} than six hours ago
          action: Find the missing instance under Sources on the scheduler dashboard, and start it.

      - alert: SlurmUnreadable
        # Fires when no agent can read jobs, or nodes.
        expr: max by (cluster, source) (slurm_agent_source_up{source=~"jobs|nodes"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No agent can read the {{ $labels.source }} of {{ $labels.cluster }}
          action: Try `squeue` as the agent's user. If it works, look in the agent's log for a timeout or an expired token.

      - alert: SlurmSourceFailing
        # Fires when an agent cannot read a source.
        expr: min by (cluster, source) (slurm_agent_source_up{source!~"cgroups|gpus"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An agent cannot read the source {{ $labels.source }} of {{ $labels.cluster }}
          action: Run `otel-slurm check`, which gives the error and its remedy.

      # partial_runs and missed_outages are routine without accounting. The other three have alerts below.
      - alert: SlurmNumbersIncomplete
        # Fires when numbers are known to be incomplete, for a reason that is not routine and has no alert of its own.
        expr: |
          max by (cluster, source, reason) (
            slurm_agent_source_incomplete{reason!~"demand_estimated|merged_array|partial_runs|missed_outages|not_saved|missing_records|skipped_time"}
          ) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The {{ $labels.source }} of {{ $labels.cluster }} are undercounted ({{ $labels.reason }})
          action: Run `otel-slurm check`, which names the Slurm setting or privilege that is missing.

      - alert: SlurmStateNotSaved
        # Fires when an agent cannot write its state, and so withholds its counters.
        expr: max by (cluster, instance) (slurm_agent_source_incomplete{reason="not_saved"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} cannot save the state of {{ $labels.cluster }}, and withholds its counters
          action: Make room on the disk of its state directory; the agent's log has the error. Alerts on counters are silent meanwhile.

      # The agent flags a gap for ten minutes only, so this remembers it.
      - alert: SlurmHistoryHasGap
        # Fires when accounting lacked records in the last 6 hours, or the agent skipped a part of it.
        expr: |
          max by (cluster, reason) (
            max_over_time(slurm_agent_source_incomplete{reason=~"missing_records|skipped_time|clock_set_back|untracked_resources|unseen_runs"}[6h])
          ) == 1
        labels: {severity: info}
        annotations:
          summary: Some jobs of {{ $labels.cluster }} may be missing from its hours and endings ({{ $labels.reason }})
          action: Read the cause in the agent's log. For that period, take the hours from `otel-slurm report`.

      # Where accounting cannot be read at all, SlurmAccountingDown or SlurmSourceFailing says so.
      - alert: SlurmHistoryBehind
        # Fires when accounting answers, but the agent is over 30 minutes behind in reading it.
        expr: |
          max by (cluster) (
            slurm_agent_history_lag_seconds
            unless on (cluster, job, instance) slurm_agent_source_up{source="accounting"} == 0
          ) > 1800
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The hours and endings of {{ $labels.cluster }} are {{ $value | humanizeDuration }} behind
          action: If the lag on the scheduler dashboard falls, the agent is catching up. If not, see how long `sacct` takes. The agent catches up a little in each reading, so a shorter interval helps.

      - alert: SlurmSeriesFolded
        # Fires when a family does not fit the series budget.
        expr: max by (cluster, family) (slurm_agent_folded_count) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The family {{ $labels.family }} of {{ $labels.cluster }} does not fit the series budget
          action: Raise max_series (or max_faults), or disable a family that you do not use.

      - alert: SlurmAgentReloadFailed
        # Fires when the last reload failed, so the agent runs on its old settings.
        expr: min by (cluster, instance) (slurm_agent_config_reload_successful) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} of {{ $labels.cluster }} runs on its old settings
          action: Its log says why the reload failed. Fix the file and reload again, as a restart may fail on it.

      - alert: SlurmExportBacklog
        # Fires when over 10 readings wait to be pushed.
        expr: max by (cluster, destination) (slurm_agent_export_backlog) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Readings of {{ $labels.cluster }} wait to be sent to {{ $labels.destination }}
          action: Bring the destination back before the queue fills; the agent's log has its last answer.

      - alert: SlurmReadingsLost
        # Fires when a reading was rejected or dropped in the last 30 minutes.
        expr: |
          max by (cluster, destination, outcome) (
            increase(slurm_agent_exports_total{outcome=~"rejected|dropped"}[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Readings of {{ $labels.cluster }} for {{ $labels.destination }} were {{ $labels.outcome }}
          action: If rejected, read the server's reason in the agent's log. If dropped, raise queue_mib.

      - alert: SlurmEventsLost
        # Fires when an event was rejected or dropped in the last 30 minutes.
        expr: |
          max by (cluster, destination, outcome) (
            increase(slurm_agent_export_events_total{outcome=~"rejected|dropped"}[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Events of {{ $labels.cluster }} for {{ $labels.destination }} were {{ $labels.outcome }}
          action: If rejected, read the server's reason in the agent's log. If dropped, raise events.queue_mib.

  - name: slurm-controller
    rules:
      - alert: SlurmControllerDown
        # Fires when no controller answers.
        expr: max by (cluster) (slurm_controller_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No controller of {{ $labels.cluster }} answers
          action: Check slurmctld, munge and the StateSaveLocation file system. Running jobs go on meanwhile.

      - alert: SlurmControllerRedundancyLost
        # Fires when one controller is down and another is up.
        expr: |
          max by (cluster, controller, role) (slurm_controller_up) == 0
          and on (cluster) max by (cluster) (slurm_controller_up) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} controller {{ $labels.controller }} of {{ $labels.cluster }} is down
          action: Start slurmctld on that host, and confirm with `scontrol ping`.

      - alert: SlurmControllerBusy
        # Fires when slurmctld has over 100 server threads.
        expr: max by (cluster) (slurm_scheduler_thread_count) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: slurmctld of {{ $labels.cluster }} handles {{ $value }} calls at once
          action: Find the user who polls in `sdiag`, and consider SlurmctldParameters=rl_enable.

      # Needs `--enable users`. The nodes' own calls count as root's or SlurmUser's, and "(other)" is many users.
      - alert: SlurmUserHammersController
        # Fires when a user other than root and slurm makes over 10 calls a second. It needs `--enable users`.
        expr: |
          max by (cluster, user) (rate(slurm_user_rpc_calls_total{user!~"root|slurm", user!="(other)"}[5m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.user }} calls slurmctld of {{ $labels.cluster }} {{ $value | humanize }} times a second"
          action: Ask the user to stop the loop, often squeue in a script or a workflow manager. SlurmctldParameters=rl_enable limits each user.

      # Sees root too, and needs no user names.
      - alert: SlurmControllerPolled
        # Fires when one kind of query for jobs, nodes or partitions takes over half a thread of slurmctld.
        expr: |
          max by (cluster, rpc) (
            rate(slurm_rpc_time_seconds_total{rpc=~"REQUEST_(JOB|JOB_USER|JOB_STEP|NODE|PARTITION)_INFO.*"}[5m])
          ) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: slurmctld of {{ $labels.cluster }} spends {{ $value | humanizePercentage }} of a thread on {{ $labels.rpc }}
          action: Find who runs squeue or sinfo in a loop, under "Who calls" on the scheduler dashboard or in `sdiag`.

      - alert: SlurmAccountingDown
        # Fires when no agent can read slurmdbd.
        expr: max by (cluster) (slurm_agent_source_up{source="accounting"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No agent can read the accounting database of {{ $labels.cluster }}
          action: Check slurmdbd and its database, and confirm with `sacct`. slurmctld queues its records meanwhile.

      - alert: SlurmAccountingBacklog
        # Fires when over 1,000 records wait for slurmdbd.
        expr: max by (cluster) (slurm_scheduler_backlog{kind="dbd"}) > 1000
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} records of {{ $labels.cluster }} wait for slurmdbd"
          action: Bring slurmdbd and its database back before the queue reaches MaxDBDMsgs and records are lost.

      - alert: SlurmNodeMessageBacklog
        # Fires when over 500 messages wait for nodes.
        expr: max by (cluster) (slurm_scheduler_backlog{kind="agent"}) > 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages of {{ $labels.cluster }} wait to go to its nodes"
          action: Look under Pending RPCs in `sdiag` for the nodes that do not answer, and check their network and DNS.

      - alert: SlurmSchedulerStalled
        # Fires when there was no scheduling cycle in 10 minutes, while jobs wait.
        expr: |
          max by (cluster) (increase(slurm_scheduler_cycles_total{scheduler="main"}[10m])) == 0
          and on (cluster) max by (cluster) (slurm_pool_pending_count{cause="capacity"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The scheduler of {{ $labels.cluster }} has stopped while jobs wait
          action: Read slurmctld's log, and see in `sdiag` whether max_rpc_cnt keeps deferring it.

      - alert: SlurmBackfillFallsShort
        # Fires when backfill reaches under 25% of over 100 pending jobs.
        expr: |
          max by (cluster) (
            slurm_scheduler_cycle_depth{scheduler="backfill", statistic="last"}
            / ignoring (statistic) (slurm_scheduler_queue_length{scheduler="backfill"} > 100)
          ) < 0.25
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Backfill reaches {{ $value | humanizePercentage }} of the pending jobs of {{ $labels.cluster }}
          action: In SchedulerParameters, set bf_continue, and raise bf_max_job_test or set bf_max_job_user.

      - alert: SlurmJobTableNearlyFull
        # Fires when jobs are over 90% of MaxJobCount.
        expr: |
          max by (cluster) (sum without (state) (slurm_cluster_job_count) / slurm_cluster_job_limit) > 0.9
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} holds {{ $value | humanizePercentage }} of MaxJobCount"
          action: Submissions fail at 100%. Find who submits so many and set MaxSubmitJobs, or raise MaxJobCount.

  - name: slurm-nodes
    rules:
      - alert: SlurmNodesDown
        # Fires when a node is down or does not respond.
        expr: max by (cluster) (sum without (state) (slurm_cluster_node_count{state=~"down|not_responding"})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} are down or do not respond"
          action: List them with `sinfo -R`. Repair them, then `scontrol update nodename=NAME state=resume`.

      - alert: SlurmNodeFlapping
        # Fires when a node had 4 outages in 24 hours.
        expr: max by (cluster, node) (slurm_node_outage_count) >= 4
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} of {{ $labels.cluster }} went out of service {{ $value }} times in 24 hours
          action: Read the reasons in `sacctmgr show event nodes=NAME` or slurmctld's log, and keep it drained until it is repaired.

      # The weight counts at most 3 runs of each user, so 8 takes three users or more, and a mistyped array adds little.
      # Only a success ends a streak. So this ends when the node is drained, or after an hour with no new failure.
      - alert: SlurmNodeFailsEveryJob
        # Fires when 10 runs in a row failed on a node, and at least 8 remain when only 3 count for each user.
        expr: |
          max by (cluster, node) (
            slurm_node_failure_streak >= 10 and slurm_node_failure_weight >= 8
            unless slurm_node_failure_streak == slurm_node_failure_streak offset 1h
          )
          unless on (cluster, node) slurm_node_fault_age_seconds
        labels: {severity: critical}
        annotations:
          summary: The last {{ $value }} jobs on the node {{ $labels.node }} of {{ $labels.cluster }} failed, for several users
          action: Drain it with `scontrol update nodename=NAME state=drain reason=...`, before it takes more jobs. Then check its mounts, disks and GPUs.

      # Nodes in a maintenance reservation are left out: that outage is planned.
      - alert: SlurmPoolNodesLost
        # Fires when over 30% of a partition of 4 or more nodes is out of service.
        expr: |
          max by (cluster, pool) (
            sum without (node_type, state) (slurm_pool_node_count{state=~"down|drained|draining|not_responding"})
            / (sum without (node_type, state) (slurm_pool_node_count) >= 4)
          ) > 0.3
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of the partition {{ $labels.pool }} on {{ $labels.cluster }} are out"
          action: Look in `sinfo -R` for a common cause, such as a switch, a file system or a health check.

      - alert: SlurmGpusUnavailable
        # Fires when over 20% of a GPU type is unavailable.
        expr: |
          max by (cluster, gpu_type) (
            sum without (state) (slurm_cluster_gpu_amount{state="unavailable"})
            / sum without (state) (slurm_cluster_gpu_amount)
          ) > 0.2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.gpu_type }} GPUs of {{ $labels.cluster }} are out"
          action: List the nodes with `sinfo -R`, and check the driver and gres.conf on them. See also that their partitions are up.

      - alert: SlurmDrainForgotten
        # Fires when a node has been drained for a week.
        expr: max by (cluster, pool) (slurm_pool_fault_age_seconds{state=~"drained|draining", statistic="max"}) > 604800
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A node of the partition {{ $labels.pool }} on {{ $labels.cluster }} has been drained for {{ $value | humanizeDuration }}
          action: Find it on the nodes dashboard. Resume it, or take it out of slurm.conf.

      - alert: SlurmPoolClosed
        # Fires when a partition is not up.
        expr: max by (cluster, pool, state) (slurm_pool_status{state!="up"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The partition {{ $labels.pool }} of {{ $labels.cluster }} is in the state {{ $labels.state }}
          action: If the maintenance is over, run `scontrol update partitionname=NAME state=up`.

  - name: slurm-jobs
    rules:
      - alert: SlurmJobsWaitTooLong
        # Fires when a job has waited 3 days for capacity.
        expr: |
          max by (cluster, pool) (
            slurm_pool_wait_age_seconds{cause="capacity", resource_type="cpu", statistic="max"}
          ) > 259200
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A job has waited {{ $value | humanizeDuration }} for room in the partition {{ $labels.pool }} on {{ $labels.cluster }}
          action: See with `squeue --start` and `sprio` whether it can ever fit, or is always overtaken.

      - alert: SlurmIdleWhileJobsWait
        # Fires when over half a partition's CPUs are idle, the median wait is over an hour, and no job waits for GPUs.
        expr: |
          max by (cluster, pool) (
            sum without (node_type, state) (slurm_pool_resource_amount{resource_type="cpu", state="idle"})
            / sum without (node_type, state) (slurm_pool_resource_amount{resource_type="cpu"})
          ) > 0.5
          and on (cluster, pool) max by (cluster, pool) (
            slurm_pool_wait_age_seconds{cause="capacity", resource_type="cpu", statistic="median"}
          ) > 3600
          unless on (cluster, pool) slurm_pool_demand{cause="capacity", resource_type="gpu"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the CPUs of the partition {{ $labels.pool }} on {{ $labels.cluster }} idle while jobs wait"
          action: Look for an upcoming reservation, a large job with the highest priority, or constraints that no idle node meets.

      - alert: SlurmJobsFailing
        # Fires when over half of more than 50 jobs that ended in an hour failed.
        expr: |
          max by (cluster, pool) (
            sum without (queue, priority_class, state) (increase(slurm_job_endings_total{state=~"failed|node_fail|boot_fail"}[1h]))
            / (sum without (queue, priority_class, state) (increase(slurm_job_endings_total[1h])) > 50)
          ) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the jobs that end in the partition {{ $labels.pool }} on {{ $labels.cluster }} fail"
          action: See in `sacct -aX -o user,state,nodelist` whether it is one user or one node; drain the node.

      - alert: SlurmJobsRequeued
        # Fires when a partition had over 50 requeues in an hour.
        expr: |
          max by (cluster, pool) (sum without (queue, priority_class) (increase(slurm_job_requeues_total[1h]))) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} jobs of the partition {{ $labels.pool }} on {{ $labels.cluster }} were requeued in an hour"
          action: Unless the partition is preemptible, look in slurmctld's log for failing prologs and nodes.

      - alert: SlurmQueueBudgetNearlySpent
        # Fires when an account has used over 90% of its GrpTRESMins.
        expr: |
          max by (cluster, queue, resource_type) (
            slurm_queue_limit_usage{limit="GrpTRESMins"} / (slurm_queue_limit{limit="GrpTRESMins"} > 0)
          ) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The account {{ $labels.queue }} has spent {{ $value | humanizePercentage }} of its {{ $labels.resource_type }} time on {{ $labels.cluster }}"
          action: Tell the account's owner, or raise its GrpTRESMins with sacctmgr.

      - alert: SlurmLicenseExhausted
        # Fires when a licence has none free.
        expr: max by (cluster, license) (slurm_license_count{state="free"}) == 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: No {{ $labels.license }} licence has been free on {{ $labels.cluster }} for hours
          action: Compare `scontrol show licenses` with the licence server, and see in `squeue -L NAME` and `scontrol show reservation` who holds them.
