"""The 62 names of vpenso/prometheus-slurm-exporter."""

from collections.abc import Iterator, Sequence
from functools import partial

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.families.cluster.shares import weight
from otel_slurm.families.points import cohorts_by
from otel_slurm.families.profiles import shared
from otel_slurm.families.profiles.shared import Table
from otel_slurm.model.node_states import has_jobs
from otel_slurm.model.nodes import Node
from otel_slurm.support.units import MIB
from otel_slurm.view.cohorts import Cohort

family = Family("vpenso", "The names of vpenso/prometheus-slurm-exporter.", "profile", user_names=True)

_OWNED = ("jobs_pending", "jobs_running", "jobs_suspended", "cpus_running")
_NODE_BUCKETS = {
    "alloc": ("allocated",),
    "comp": ("completing",),
    "down": ("down", "inval"),
    "drain": ("draining", "drained"),
    "err": ("error", "unknown", "invalid"),
    "fail": ("fail",),
    "idle": ("idle", "planned", "blocked"),
    "maint": ("maint", "reboot"),
    "mix": ("mixed",),
    "resv": ("reserved",),
}

ACCOUNTS = Table(family.amount, "slurm_account", _OWNED, ("account",), "Of the account")
USERS = Table(family.amount, "slurm_user", _OWNED, ("user",), "Of the user")
QUEUE = Table(family.amount, "slurm_queue", shared.JOB_BUCKETS, (), "Jobs, with each array task counted")
POOL_PENDING = family.amount(
    "slurm_partition_jobs_pending", "", ("partition",), "Pending jobs that may run here."
)
CPUS = Table(family.amount, "slurm_cpus", shared.CPU_BUCKETS, (), "CPUs as sinfo splits them")
POOL_CPUS = Table(
    family.amount, "slurm_partition_cpus", ("allocated", "idle", "other", "total"), ("partition",), "CPUs"
)
GPUS = Table(family.amount, "slurm_gpus", shared.GPU_BUCKETS, (), "GPUs")
GPU_SHARE = family.gauge("slurm_gpus_utilization", "", (), "Allocated GPUs divided by all GPUs.")
NODES = Table(family.amount, "slurm_nodes", tuple(_NODE_BUCKETS), (), "Nodes")
NODE_CPUS = Table(family.amount, "slurm_node_cpu", shared.CPU_BUCKETS, ("node", "status"), "The node's CPUs")
NODE_MEMORY = Table(family.amount, "slurm_node_mem", ("alloc", "total"), ("node", "status"), "The node's MiB")
FAIRSHARE = family.gauge(
    "slurm_account_fairshare", "", ("account",), "The account's FairShare, where it has one."
)

shared.add_scheduler_table(
    family,
    {
        "threads": "server_thread_count",
        "queue_size": "agent_queue_size",
        "dbd_queue_size": "dbd_agent_queue_size",
        "last_cycle": "schedule_cycle_last",
        "mean_cycle": "schedule_cycle_mean",
        "cycle_per_minute": "schedule_cycle_per_minute",
        "backfill_last_cycle": "bf_cycle_last",
        "backfill_mean_cycle": "bf_cycle_mean",
        "backfill_depth_mean": "bf_depth_mean",
        **shared.BACKFILL_TOTALS,
    },
)
_MARKS = {
    "maintenance": "$",
    "reboot_issued": "^",
    "reboot_requested": "@",
    "powering_up": "#",
    "powering_down": "%",
    "powered_down": "~",
    "power_down": "!",
    "not_responding": "*",
}


def long_state(node: Node) -> str:
    """The node's state as sinfo words it, which that exporter uses as a label."""
    flags, base = node.flags, node.base
    busy = base in ("allocated", "mixed")
    silent = "*" if "not_responding" in flags else ""
    mark = next((mark for flag, mark in _MARKS.items() if flag in flags), "")
    if "invalid_reg" in flags:
        return "inval"
    if "maintenance" in flags and not (busy or base == "down" or "drain" in flags):
        return f"maint{silent}"
    if flags & {"reboot_issued", "reboot_requested"} and not busy:
        return "reboot^" if "reboot_issued" in flags else f"reboot{silent}"
    if "drain" in flags:
        return ("draining" if has_jobs(node) else "drained") + mark
    if "fail" in flags:
        return ("failing" if has_jobs(node) else "fail") + silent
    if "completing" in flags and base != "down":
        return f"allocated{mark or '+'}" if base == "allocated" else f"completing{mark}"
    if base == "idle" and not mark:
        return next((flag for flag in ("reserved", "blocked", "planned") if flag in flags), base)
    return base + (mark or ("-" if base == "mixed" and "planned" in flags else ""))


def _tasks(cohort: Cohort) -> int:
    return cohort.tasks


@family.reads("jobs", also=("partitions",), gives=[*QUEUE, POOL_PENDING, *ACCOUNTS, *USERS])
def count_jobs(context: FamilyContext) -> Iterator[Item]:
    yield from QUEUE.points((), shared.count_buckets(context.view.cohorts, _tasks))
    yield from ((POOL_PENDING, (pool,), 0) for pool in context.view.pools)
    yield from (
        (POOL_PENDING, (pool,), cohort.tasks) for cohort in context.view.pending for pool in cohort.pools
    )
    live = [cohort for cohort in context.view.cohorts if not cohort.spec.finished]
    yield cohorts_by(lambda cohort: cohort.spec.account, live, partial(_owner_points, ACCOUNTS))
    yield cohorts_by(lambda cohort: cohort.spec.user, live, partial(_owner_points, USERS))


def _owner_points(table: Table, owner: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
    values = {f"jobs_{state}": count for state, count in shared.count_buckets(cohorts, _tasks).items()}
    cpus = sum(c.spec.resources.get("cpu", 0) * c.tasks for c in cohorts if c.spec.state == "running")
    return table.points((owner,), values | {"cpus_running": cpus})


@family.reads("shares", gives=[FAIRSHARE])
def describe_shares(context: FamilyContext) -> Iterator[Item]:
    with_factor = {
        account: share for account, share in context.view.account_shares.items() if share.factor is not None
    }
    yield Foldable(with_factor, lambda account, share: [(FAIRSHARE, (account,), share.factor or 0)], weight)


@family.reads("nodes")
def count_nodes(context: FamilyContext) -> Iterator[Item]:
    for table in (CPUS, GPUS, NODES):
        yield from table.points((), {})
    allocated = total = 0
    for node, count in context.view.alike_nodes:
        if node.partitions:  # sinfo does not show the others
            cpus, gpus = _cpus(node), shared.gpu_split(node, out_of_service=False)
            yield from CPUS.points((), cpus, count)
            yield from GPUS.points((), gpus, count)
            yield from NODES.points((), {_node_bucket(node): 1}, count)
            for pool in node.partitions:
                yield from POOL_CPUS.points((pool,), cpus | {"allocated": cpus["alloc"]}, count)
            allocated, total = allocated + gpus["alloc"] * count, total + gpus["total"] * count
    if total:
        yield GPU_SHARE, (), allocated / total
    yield Foldable(
        {node.name: node for node in context.view.nodes if node.partitions},
        _node_points,
        lambda node: node.cpus,
    )


def _cpus(node: Node) -> dict[str, int]:
    return shared.cpu_split(node, out_of_service=node.base == "down" or "drain" in node.flags)


def _node_bucket(node: Node) -> str:
    state = long_state(node)
    if state == "idle*":
        return "down"
    if state in ("idle~", "idle%"):
        return "powered down"  # no name of this tool fits it
    return next((bucket for bucket, words in _NODE_BUCKETS.items() if state.startswith(words)), "err")


def _node_points(name: str, node: Node) -> Iterator[Point]:
    key = (name, long_state(node))
    yield from NODE_CPUS.points(key, _cpus(node))
    yield from NODE_MEMORY.points(key, {"alloc": node.allocated_memory // MIB, "total": node.memory // MIB})
