from layout import board
from panels import PER_MINUTE, PER_SECOND, RATIO, SECONDS, Column, graph, number, table
from queries import largest, per_minute, per_second, series, top, total

CYCLE = "slurm_scheduler_cycle_duration_seconds"

DASHBOARD = board(
    "slurm-scheduler",
    "Scheduler and agent",
    "Whether slurmctld keeps up, and whether these numbers can be trusted.",
    [
        number(
            "Controllers up",
            "Primary and backups that answer a ping.",
            total("slurm_controller_up"),
            bad_below=1,
        ),
        number(
            "Server threads",
            "Calls that slurmctld handles at once.",
            largest("slurm_scheduler_thread_count"),
            warn_from=100,
        ),
        number(
            "Queued for slurmdbd",
            "Grows while accounting is unreachable.",
            largest("slurm_scheduler_backlog", kind="dbd"),
            warn_from=1000,
        ),
        number(
            "Job table",
            "Of MaxJobCount. When it is full, submissions fail.",
            f"{total('slurm_cluster_job_count')} / {largest('slurm_cluster_job_limit')}",
            RATIO,
            warn_from=0.8,
        ),
        number(
            "Agents",
            "That report this cluster. One that is both scraped and pushes counts twice.",
            f"count({largest('slurm_agent_source_up', 'job, instance', source='config')})",
            bad_below=1,
        ),
        number(
            "Failing sources",
            "Their metrics are absent; the agent's log says why.",
            f"sum(1 - min by (source) ({series('slurm_agent_source_up')}))",
            warn_from=1,
        ),
    ],
    "Scheduling",
    [
        graph(
            "Main cycle",
            "slurmctld answers few calls while this runs.",
            {"{{statistic}}": largest(CYCLE, "statistic", scheduler="main", statistic="last|mean")},
            SECONDS,
        ),
        graph(
            "Backfill cycle",
            "Compare with bf_max_time.",
            {"{{statistic}}": largest(CYCLE, "statistic", scheduler="backfill", statistic="last|mean")},
            SECONDS,
        ),
        graph(
            "Reach of backfill",
            "Jobs beyond its reach cannot fill gaps; see bf_max_job_test.",
            {
                "in its queue": largest("slurm_scheduler_queue_length", scheduler="backfill"),
                "considered": largest("slurm_scheduler_cycle_depth", scheduler="backfill", statistic="last"),
            },
        ),
    ],
    [
        graph(
            "Cycles",
            "None for a long time while jobs wait means that the scheduler is stuck.",
            {"{{scheduler}}": per_minute("slurm_scheduler_cycles_total", "scheduler")},
            PER_MINUTE,
        ),
        graph(
            "Jobs submitted and backfilled",
            "In the whole cluster.",
            {
                "submitted": per_minute("slurm_scheduler_submissions_total"),
                "backfilled": per_minute("slurm_scheduler_backfills_total", kind="job"),
            },
            PER_MINUTE,
        ),
        graph(
            "Queued messages",
            "For the nodes (agent) and for slurmdbd (dbd).",
            {"{{kind}}": largest("slurm_scheduler_backlog", "kind")},
        ),
    ],
    "Calls to slurmctld",
    [
        graph(
            "Calls",
            "The ten most frequent. Many for job or node information mean that a script polls.",
            {"{{rpc}}": top(per_second("slurm_rpc_calls_total", "rpc"))},
            PER_SECOND,
            stacked=True,
        ),
        graph(
            "Time in calls",
            "100% is one thread kept busy.",
            {"{{rpc}}": top(per_second("slurm_rpc_time_seconds_total", "rpc"))},
            RATIO,
            stacked=True,
        ),
    ],
    [
        graph(
            "Who calls",
            "The ten busiest users; the nodes' own calls count as root's. Needs `--enable users`.",
            {"{{user}}": top(per_second("slurm_user_rpc_calls_total", "user"))},
            PER_SECOND,
            stacked=True,
        ),
        graph(
            "Whose calls take the time",
            "100% is one thread kept busy. Needs `--enable users`.",
            {"{{user}}": top(per_second("slurm_user_rpc_time_seconds_total", "user"))},
            RATIO,
            stacked=True,
        ),
    ],
    "Agent",
    [
        table(
            "Sources",
            "The agent's queries of Slurm.",
            Column(
                "Since last success", largest("slurm_agent_source_age_seconds", "instance, source"), SECONDS
            ),
            Column("Up", largest("slurm_agent_source_up", "instance, source"), "bool_yes_no"),
        ),
        graph(
            "Time to read Slurm",
            "A query is ended at the agent's timeout.",
            {"{{source}}": largest("slurm_agent_source_duration_seconds", "source")},
            SECONDS,
        ),
        graph(
            "Numbers known to be short",
            "Empty is good. The agent's log has the remedy.",
            {"{{source}} {{reason}}": largest("slurm_agent_source_incomplete", "source, reason")},
        ),
        graph(
            "Lag of history",
            "How far behind the present accounting has been read. Empty without accounting.",
            {"{{instance}}": largest("slurm_agent_history_lag_seconds", "instance")},
            SECONDS,
        ),
    ],
    [
        table(
            "Series",
            "Folded counts the accounts, users, nodes or jobs that max_series left without their own.",
            Column("Series", largest("slurm_agent_series_count", "family")),
            Column("Folded", largest("slurm_agent_folded_count", "family")),
        ),
        graph(
            "Readings pushed",
            "Empty if the agent is only scraped.",
            {"{{destination}} {{outcome}}": per_minute("slurm_agent_exports_total", "destination, outcome")},
            PER_MINUTE,
        ),
        graph(
            "Readings that wait to be pushed",
            "Grows while a destination is unreachable.",
            {"{{destination}}": largest("slurm_agent_export_backlog", "destination")},
        ),
    ],
)
