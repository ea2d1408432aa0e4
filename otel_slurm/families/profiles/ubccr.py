"""The 154 names of ubccr/slurm-exporter."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.families.cluster.faults import LONGEST_REASON
from otel_slurm.families.profiles import shared
from otel_slurm.families.profiles.shared import Table
from otel_slurm.model.nodes import Node
from otel_slurm.model.scheduler import RpcTotal
from otel_slurm.model.snapshot import SourceName
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import Cohort, by_resource, times_of
from otel_slurm.view.tally import ages_since, delays_until, summary

family = Family("ubccr", "The names of ubccr/slurm-exporter.", "profile", lists_users=True)

_JOBS = (*shared.JOB_BUCKETS, "total")
_WAITS = tuple(f"{kind}_{of}_time_seconds" for of in ("wait", "start") for kind in ("median", "average"))
# Each bucket, and how the states and flags that it counts begin.
_NODE_BUCKETS = {
    **{word: word for word in ("alloc", "comp", "down", "drain", "err", "fail", "idle")},
    **{word: word for word in ("maint", "mix", "planned", "reboot", "unknown")},
    "invalid": "inval",
    "resv": "res",
}
_NODES = (*_NODE_BUCKETS, "total")
_RPCS = ("count", "time_total_seconds", "time_avg_seconds")
_POOL = ("partition",)
_COLLECTORS: dict[str, tuple[SourceName, ...]] = {
    "nodes": ("nodes",),
    "partition_nodes": ("nodes", "partitions"),
    "scheduler": ("diag",),
    "jobs": ("jobs",),
    "partition_jobs": ("jobs", "partitions"),
    "licenses": ("licenses",),
    "pings": ("ping",),
}


def _job_tables(
    prefix: str, labels: Sequence[str], wait_labels: Sequence[str], of: str
) -> tuple[Table, Table]:
    return (
        Table(family.amount, prefix, _JOBS, labels, f"{of}, with a pending array counted once"),
        Table(family.amount, prefix, _WAITS, wait_labels, f"Of pending {of.lower()}, 0 if there are none"),
    )


def _node_tables(prefix: str, labels: Sequence[str]) -> tuple[Table, Table, Table]:
    return (
        Table(family.amount, f"{prefix}_nodes", _NODES, labels, "Nodes, in a bucket for each state and flag"),
        Table(family.amount, f"{prefix}_cpus", shared.CPU_BUCKETS, labels, "CPUs"),
        Table(family.amount, f"{prefix}_gpus", shared.GPU_BUCKETS, labels, "GPUs"),
    )


CLUSTER_JOBS = {
    "cpu": _job_tables("slurm_queue", (), (), "Jobs"),
    "gpu": _job_tables("slurm_gres_gpu", (), (), "Jobs with GPUs"),
}
POOL_JOBS = {
    "cpu": _job_tables("slurm_partition_jobs", _POOL, (*_POOL, "reason"), "Jobs"),
    "gpu": _job_tables("slurm_partition_jobs_gres_gpu", _POOL, (*_POOL, "reason"), "Jobs with GPUs"),
}
CLUSTER_NODES = _node_tables("slurm", ())
POOL_NODES = _node_tables("slurm_partition", _POOL)
NODE_STATE = family.amount(
    "slurm_node_state_info", "", ("node", "state"), "1 for each state and flag of the node."
)
NODE_DOWN = family.amount(
    "slurm_node_down", "", ("node", "reason"), "1 if the node is down, drained, failing or invalid."
)
NODE_FEATURES = family.gauge(
    "slurm_node_features_info", "", ("node", "features"), "1, with the node's features."
)
RPCS = Table(family.gauge, "slurm_rpc_stats", _RPCS, ("operation",), "Calls since Slurm's last reset")
USER_RPCS = Table(family.gauge, "slurm_user_rpc_stats", _RPCS, ("user",), "Calls since Slurm's last reset")
LICENSES = Table(
    family.amount, "slurm_license", ("total", "used", "free", "reserved"), ("license", "remote"), "Licences"
)
PING_UP = family.gauge("slurm_ping_up", "", ("hostname", "mode"), "1 if the controller answers.")
PING_LATENCY = family.gauge(
    "slurm_ping_latency", "", ("hostname", "mode"), "Microseconds that the ping took."
)
ERROR = family.gauge(
    "slurm_exporter_collect_error", "", ("collector",), "1 if a source of this collector failed."
)

shared.add_scheduler_table(
    family,
    {
        "threads": "server_thread_count",
        "agent_queue_size": "agent_queue_size",
        "agent_count": "agent_count",
        "agent_thread_count": "agent_thread_count",
        "dbd_queue_size": "dbd_agent_queue_size",
        **{f"{which}_cycle_seconds": f"schedule_cycle_{which}" for which in ("max", "last", "mean")},
        "total_cycle": "schedule_cycle_total",
        "cycle_mean_depth": "schedule_cycle_mean_depth",
        "cycle_per_minute": "schedule_cycle_per_minute",
        "last_queue_length": "schedule_queue_length",
        **{f"backfill_{which}_cycle_seconds": f"bf_cycle_{which}" for which in ("max", "last", "mean")},
        "backfill_depth_mean": "bf_depth_mean",
        "backfill_depth_mean_try_sched": "bf_depth_mean_try",
        "backfill_last_depth_cycle": "bf_last_depth",
        "backfill_last_depth_cycle_try_sched": "bf_last_depth_try",
        "backfill_last_queue_length": "bf_queue_len",
        "backfill_queue_length_mean": "bf_queue_len_mean",
        "backfill_last_table_size": "bf_table_size",
        "backfill_mean_table_size": "bf_table_size_mean",
        **shared.BACKFILL_TOTALS,
    },
)


@family.reads(gives=[ERROR])
def report_errors(context: FamilyContext) -> Iterator[Point]:
    status = context.view.status
    for collector, sources in _COLLECTORS.items():
        yield ERROR, (collector,), int(any(name in status and status[name].error for name in sources))


@family.reads("diag", gives=[*RPCS, *USER_RPCS])
def count_rpcs(context: FamilyContext) -> Iterator[Item]:
    def points(table: Table, name: str, total: RpcTotal) -> Iterator[Point]:
        values = (total.calls, total.microseconds / 1e6, total.microseconds // max(total.calls, 1) / 1e6)
        return table.points((name,), dict(zip(_RPCS, values, strict=True)))

    for table, totals in ((RPCS, context.view.diag.rpcs), (USER_RPCS, context.view.diag.user_rpcs)):
        yield Foldable(totals, partial(points, table), lambda total: total.microseconds)


@family.reads("licenses", gives=LICENSES)
def count_licenses(context: FamilyContext) -> Iterator[Point]:
    for pool in context.view.licenses:
        counts = {"total": pool.total, "used": pool.used, "free": pool.free, "reserved": pool.reserved}
        yield from LICENSES.known((pool.name, str(pool.remote).lower()), counts)


@family.reads("ping", gives=[PING_UP, PING_LATENCY])
def ping_controllers(context: FamilyContext) -> Iterator[Point]:
    for key, controller in {(c.host, c.mode): c for c in context.view.controllers}.items():
        yield PING_UP, key, int(controller.up)
        if controller.latency is not None:
            yield PING_LATENCY, key, round(controller.latency * 1e6)


@family.reads("jobs", also=("partitions",))
def count_jobs(context: FamilyContext) -> Iterator[Point]:
    for resource, cohorts in by_resource(context.view.cohorts):
        counts, waits = CLUSTER_JOBS[resource]
        yield from counts.points((), shared.count_buckets(cohorts, _records))
        yield from waits.points((), _waits(_pending(cohorts), context.view.now))
        counts, waits = POOL_JOBS[resource]
        for pool in context.view.pools:
            in_pool = [cohort for cohort in cohorts if pool in cohort.pools]
            yield from counts.points((pool,), shared.count_buckets(in_pool, _records))
            yield from waits.points((pool, ""), {})
            for reason, pending in group_by(_pending(in_pool), lambda cohort: cohort.spec.reason).items():
                yield from waits.known((pool, reason), _waits(pending, context.view.now))


def _records(cohort: Cohort) -> int:
    return len(cohort.jobs)


def _pending(cohorts: Sequence[Cohort]) -> list[Cohort]:
    return [cohort for cohort in cohorts if cohort.spec.state == "pending"]


def _waits(pending: Sequence[Cohort], now: int) -> dict[str, float]:
    values: dict[str, float] = {}
    ages = ages_since(times_of(pending, "submit", per_record=True), now)
    delays = delays_until(times_of(pending, "start", per_record=True), now)
    for of, times in (("wait", ages), ("start", delays)):
        if found := summary(times):
            values |= {f"median_{of}_time_seconds": found.median, f"average_{of}_time_seconds": found.mean}
    return values


@family.reads(
    "nodes",
    also=("partitions",),
    gives=[*chain(*CLUSTER_NODES, *POOL_NODES), NODE_STATE, NODE_DOWN, NODE_FEATURES],
)
def count_nodes(context: FamilyContext) -> Iterator[Item]:
    for table, pool_table in zip(CLUSTER_NODES, POOL_NODES, strict=True):
        yield from table.points((), {})
        yield from (point for pool in context.view.pools for point in pool_table.points((pool,), {}))
    for node, count in context.view.alike_nodes:
        splits = (
            _node_buckets(node),
            shared.cpu_split(node, _is_down(node)),
            shared.gpu_split(node, _is_down(node)),
        )
        for split, table, pool_table in zip(splits, CLUSTER_NODES, POOL_NODES, strict=True):
            yield from table.points((), split, count)
            yield from (
                point for pool in node.partitions for point in pool_table.points((pool,), split, count)
            )
    yield Foldable(
        {node.name: node for node in context.view.nodes},
        _node_points,
        lambda node: 3 if _is_down(node) else 1,
    )


def _node_buckets(node: Node) -> dict[str, int]:
    words = (node.base, *node.flags)
    buckets = {b: 1 for b, start in _NODE_BUCKETS.items() if any(w.startswith(start) for w in words)}
    if not node.base.startswith(tuple(_NODE_BUCKETS.values())):
        buckets["unknown"] = 1
    return {**buckets, "total": 1}


def _is_down(node: Node) -> bool:
    return any(word.startswith(("down", "drain", "inval", "fail")) for word in (node.base, *node.flags))


def _node_points(name: str, node: Node) -> Iterator[Point]:
    yield from ((NODE_STATE, (name, word), 1) for word in (node.base, *sorted(node.flags)))
    yield NODE_DOWN, (name, node.reason[:LONGEST_REASON]), int(_is_down(node))
    yield NODE_FEATURES, (name, ",".join(node.features)), 1
