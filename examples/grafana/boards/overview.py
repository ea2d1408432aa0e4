from layout import board
from panels import BYTES, PER_MINUTE, RATIO, SECONDS, Column, graph, number, table
from queries import events_per_minute, in_each_cluster, largest, share, top, total

RESOURCES = "slurm_cluster_resource_amount"
POOL_RESOURCES = "slurm_pool_resource_amount"
OUT_OF_SERVICE = "down|drained|draining|not_responding"

DASHBOARD = board(
    "slurm-overview",
    "Overview",
    "How full the cluster is, who uses it, and whether anything is broken.",
    [
        number(
            "Controllers up",
            "Primary and backups that answer a ping.",
            total("slurm_controller_up"),
            bad_below=1,
        ),
        number(
            "CPUs allocated",
            "Of all that are configured.",
            share(RESOURCES, state="allocated", resource_type="cpu"),
            RATIO,
        ),
        number(
            "GPUs allocated",
            "Of all that are configured.",
            share(RESOURCES, state="allocated", resource_type="gpu"),
            RATIO,
        ),
        number("Running jobs", "In the whole cluster.", total("slurm_cluster_job_count", state="running")),
        number(
            "Pending jobs",
            "In the whole cluster, held ones too. Each task of an array counts.",
            total("slurm_cluster_job_count", state="pending"),
        ),
        number(
            "Nodes out of service",
            "Down, drained, draining or not responding.",
            total("slurm_cluster_node_count", state=OUT_OF_SERVICE),
            warn_from=1,
        ),
    ],
    "Capacity",
    [
        graph(
            "CPUs",
            "Stranded CPUs are free, but their node has no free memory.",
            {"{{state}}": total(RESOURCES, "state", resource_type="cpu")},
            stacked=True,
        ),
        graph(
            "Memory",
            "What jobs reserve, which is not what they use. Stranded memory is on nodes with no free CPU.",
            {"{{state}}": total(RESOURCES, "state", resource_type="memory")},
            BYTES,
            stacked=True,
        ),
    ],
    [
        table(
            "Partitions",
            "A node or pending job that is in several partitions counts in each.",
            Column("CPUs", total(POOL_RESOURCES, "pool", resource_type="cpu")),
            Column("Allocated", share(POOL_RESOURCES, "pool", state="allocated", resource_type="cpu"), RATIO),
            Column("Idle CPUs", total(POOL_RESOURCES, "pool", state="idle", resource_type="cpu")),
            Column("Most idle on one node", largest("slurm_pool_idle_max", "pool", resource_type="cpu")),
            Column("Running jobs", total("slurm_job_count", "pool", state="running")),
            Column("Waiting for capacity", total("slurm_pool_pending_count", "pool", cause="capacity")),
            Column(
                "Longest wait",
                largest(
                    "slurm_pool_wait_age_seconds",
                    "pool",
                    cause="capacity",
                    resource_type="cpu",
                    statistic="max",
                ),
                SECONDS,
            ),
            Column("Open", largest("slurm_pool_status", "pool", state="up"), "bool_yes_no"),
        ),
    ],
    "Jobs",
    [
        graph(
            "Unfinished jobs",
            "In the chosen partitions and accounts.",
            {
                "{{state}}": total(
                    "slurm_job_count", "state", state="running|pending|suspended|completing|configuring"
                )
            },
        ),
        graph(
            "CPUs in use, by account",
            "The ten largest at each moment.",
            {
                "{{queue}}": top(
                    total("slurm_job_resource_amount", "queue", state="running", resource_type="cpu")
                )
            },
            stacked=True,
        ),
        graph(
            "Jobs that end",
            "A burst of failures points to a bad node or file system.",
            {"{{state}}": events_per_minute("slurm_job_endings_total", "state")},
            PER_MINUTE,
            stacked=True,
        ),
    ],
    "All clusters",
    [
        table(
            "Clusters",
            "Every cluster in this data source, whatever is chosen above.",
            Column("CPUs", in_each_cluster('slurm_cluster_resource_amount{resource_type="cpu"}')),
            Column(
                "Idle CPUs",
                in_each_cluster('slurm_cluster_resource_amount{resource_type="cpu", state="idle"}'),
            ),
            Column("Running jobs", in_each_cluster('slurm_cluster_job_count{state="running"}')),
            Column("Pending jobs", in_each_cluster('slurm_cluster_job_count{state="pending"}')),
            Column(
                "Nodes out of service",
                in_each_cluster(f'slurm_cluster_node_count{{state=~"{OUT_OF_SERVICE}"}}'),
            ),
            Column("Controllers up", in_each_cluster("slurm_controller_up")),
        ),
    ],
)
