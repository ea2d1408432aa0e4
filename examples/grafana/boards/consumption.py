from layout import board
from panels import HOURS, RATIO, Column, graph, number, remark, table
from queries import TREE_OF_RANGE, by_branch, hours, per_second, top, total

BY_ACCOUNT = "slurm_queue_resource_time_seconds_total"
BY_PARTITION = "slurm_pool_resource_time_seconds_total"
BY_OUTCOME = "slurm_job_outcome_time_seconds_total"
# Not cancelled: interactive jobs often end that way, with their work done.
LOST = "node_fail|boot_fail|preempted|requeued|timeout|deadline|out_of_memory|failed"
GIB = 2**30


def hour_columns(name, by, **labels):
    return (
        Column("CPU-hours", hours(name, by, resource_type="cpu", **labels), HOURS),
        Column("GPU-hours", hours(name, by, resource_type="gpu", **labels), HOURS),
        Column("Memory GiB-hours", f"{hours(name, by, resource_type='memory', **labels)} / {GIB}", HOURS),
        Column("Billing-hours", hours(name, by, resource_type="billing", **labels), HOURS),
    )


def lost_hours(resource, by=""):
    """0 where runs have ended and none was lost."""
    lost = hours(BY_OUTCOME, by, resource_type=resource, state=LOST)
    return f"({lost} or 0 * {hours(BY_OUTCOME, by, resource_type=resource)})"


def lost_to_node(resource):
    return f"({total('slurm_node_lost_time_seconds', 'node', resource_type=resource)} > 0) / 3600"


OF_ACCOUNTS = hour_columns(BY_ACCOUNT, "queue")

DASHBOARD = board(
    "slurm-consumption",
    "Consumption",
    "The CPU-hours and GPU-hours of the time range: who had them, and how many were lost.",
    [
        number(
            "CPU-hours",
            "Held by the chosen accounts, in all partitions.",
            hours(BY_ACCOUNT, resource_type="cpu"),
            HOURS,
        ),
        number(
            "GPU-hours",
            "Held by the chosen accounts, in all partitions.",
            hours(BY_ACCOUNT, resource_type="gpu"),
            HOURS,
        ),
        number("CPU-hours lost", "In the chosen partitions, by all accounts.", lost_hours("cpu"), HOURS),
        number("GPU-hours lost", "In the chosen partitions, by all accounts.", lost_hours("gpu"), HOURS),
    ],
    [
        remark(
            "For a bill",
            "These hours are Prometheus's estimates, and begin when the agent did. "
            "`otel-slurm report usage --month last` gives the exact hours and cost from Slurm's accounting.",
        )
    ],
    "By account, in all partitions",
    [
        table(
            "Hours by account",
            "What jobs held, running ones too, without time suspended.",
            *OF_ACCOUNTS,
        ),
        table(
            "Hours by branch",
            "Each account that has others below it, with all of them. Needs accounting.",
            *(Column(column.title, by_branch(column.query, TREE_OF_RANGE), HOURS) for column in OF_ACCOUNTS),
        ),
    ],
    [
        graph(
            f"{title} held, by account",
            "The mean of each step, so the shortest jobs count too. The ten largest at each moment.",
            {"{{queue}}": top(per_second(BY_ACCOUNT, "queue", resource_type=resource))},
            stacked=True,
        )
        for resource, title in (("cpu", "CPUs"), ("gpu", "GPUs"))
    ],
    "By partition, of all accounts",
    [
        table(
            "Hours by partition",
            "A job counts only in the partition that it ran in, so the rows add up.",
            *hour_columns(BY_PARTITION, "pool"),
        ),
        table("Hours by QOS", "In the chosen partitions.", *hour_columns(BY_PARTITION, "priority_class")),
    ],
    "Lost, of all accounts",
    [
        table(
            "Hours lost, by cause",
            "A whole run counts when it ends, even if it saved checkpoints. Cancelled runs do not count.",
            *hour_columns(BY_OUTCOME, "state", state=LOST)[:2],
        ),
        table(
            "Hours lost, by partition",
            "The part is of the CPU-hours of all the runs that ended.",
            Column("CPU-hours", lost_hours("cpu", "pool"), HOURS),
            Column("GPU-hours", lost_hours("gpu", "pool"), HOURS),
            Column(
                "Part",
                f"{lost_hours('cpu', 'pool')} / ({hours(BY_OUTCOME, 'pool', resource_type='cpu')} > 0)",
                RATIO,
            ),
        ),
        table(
            "Hours lost to each node's failures",
            "In the last 24 hours of the time range, in the whole cluster.",
            Column("CPU-hours", lost_to_node("cpu"), HOURS),
            Column("GPU-hours", lost_to_node("gpu"), HOURS),
        ),
    ],
)
DASHBOARD.time("now-7d", "now").refresh("15m")
