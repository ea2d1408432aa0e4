"""The health of slurmctld, from sdiag and the ping."""

import hashlib
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from otel_slurm.engine.counters import Baseline
from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import DeclaredMetric, Item, Key, Point, SeriesId
from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.support.grouping import group_by

family = Family(
    "scheduler", "The health of slurmctld. Counters start at 0, and carry on across Slurm's own resets."
)

THREADS = family.gauge("slurm.scheduler.thread.count", "{thread}", (), "Server threads of slurmctld.")
BACKLOG = family.gauge(
    "slurm.scheduler.backlog",
    "{message}",
    ("kind",),
    "Messages queued for nodes (agent) and for slurmdbd (dbd).",
)
DURATION = family.gauge(
    "slurm.scheduler.cycle.duration",
    "s",
    ("scheduler", "statistic"),
    "The last, mean and longest cycle of the main and the backfill scheduler, since Slurm's last reset.",
)
DEPTH = family.gauge(
    "slurm.scheduler.cycle.depth", "{job}", ("scheduler", "statistic"), "Jobs considered in a cycle."
)
QUEUE = family.gauge(
    "slurm.scheduler.queue.length", "{job}", ("scheduler",), "Jobs in the last cycle's queue."
)
CYCLES = family.counter("slurm.scheduler.cycles", "{cycle}", ("scheduler",), "Scheduling cycles.")
EXITS = family.counter(
    "slurm.scheduler.exits", "{cycle}", ("scheduler", "reason"), "Cycles, by why they ended."
)
BACKFILLS = family.counter("slurm.scheduler.backfills", "{job}", ("kind",), "Jobs that backfill started.")
SUBMISSIONS = family.counter("slurm.scheduler.submissions", "{job}", (), "Jobs submitted.")
RPC_CALLS = family.counter("slurm.rpc.calls", "{call}", ("rpc",), "Calls that slurmctld handled.")
RPC_TIME = family.counter(
    "slurm.rpc.time", "s", ("rpc",), "Time that slurmctld spent on calls.", is_float=True
)
CONTROLLER_UP = family.gauge(
    "slurm.controller.up",
    "",
    ("controller", "role"),
    "1 if the primary or backup on this host answers a ping.",
)

_MICRO = 1_000_000
_GAUGES: dict[str, tuple[DeclaredMetric, Key]] = {
    "server_thread_count": (THREADS, ()),
    "agent_queue_size": (BACKLOG, ("agent",)),
    "dbd_agent_queue_size": (BACKLOG, ("dbd",)),
    "schedule_cycle_last": (DURATION, ("main", "last")),
    "schedule_cycle_mean": (DURATION, ("main", "mean")),
    "schedule_cycle_max": (DURATION, ("main", "max")),
    "bf_cycle_last": (DURATION, ("backfill", "last")),
    "bf_cycle_mean": (DURATION, ("backfill", "mean")),
    "bf_cycle_max": (DURATION, ("backfill", "max")),
    "schedule_cycle_mean_depth": (DEPTH, ("main", "mean")),
    "bf_last_depth": (DEPTH, ("backfill", "last")),
    "bf_depth_mean": (DEPTH, ("backfill", "mean")),
    "schedule_queue_length": (QUEUE, ("main",)),
    "bf_queue_len": (QUEUE, ("backfill",)),
}
_RESET_AT_MIDNIGHT: dict[str, tuple[DeclaredMetric, Key]] = {
    "schedule_cycle_total": (CYCLES, ("main",)),
    "bf_cycle_counter": (CYCLES, ("backfill",)),
    "bf_backfilled_het_jobs": (BACKFILLS, ("heterogeneous_component",)),
    "jobs_submitted": (SUBMISSIONS, ()),
}

Counts = dict[SeriesId, int]


def growth(context: FamilyContext, family: Family, daily: Counts, lasting: Counts) -> Counts:
    """How much each of Slurm's counters has grown since the family's last reading, also across a restart.

    `lasting` counters survive the reset at midnight, though not a restart of Slurm or `sdiag --reset`.
    """
    diag, baselines = context.view.diag, context.counters.baselines
    now = Baseline(diag.since, _by_digest(daily), _by_digest(lasting), _by_digest(_lasting(diag)))
    before = context.counters.baseline_before(family.name, now)
    # A new `since` marks a reset. It is unset in slurmctld's first second, so its first value does not.
    if before.since and now.since != before.since:
        has_restarted = any(now.witnesses.get(name, 0) < count for name, count in before.witnesses.items())
        before = Baseline(lasting={} if has_restarted else before.lasting)
    # A counter that one reply lacks keeps its baseline.
    baselines.put(
        family.name, replace(now, daily=before.daily | now.daily, lasting=before.lasting | now.lasting)
    )
    return _increases(daily, before.daily) | _increases(lasting, before.lasting)


def _increases(now: Counts, before: Mapping[str, int]) -> Counts:
    """How much each counter has grown. A counter that fell was reset, so all that it shows is new."""
    grown = {series: value - before.get(_digest(series), 0) for series, value in now.items()}
    return {series: more if more >= 0 else now[series] for series, more in grown.items()}


def _by_digest(counts: Counts) -> dict[str, int]:
    return {_digest(series): count for series, count in counts.items()}


def _digest(series: SeriesId) -> str:
    """The name under which a series' baseline is stored. It is a digest, so it names no hidden user."""
    return hashlib.blake2s(ascii((series[0].name, series[1])).encode(), digest_size=8).hexdigest()


def rpc_counts(table: Mapping[str, RpcTotal], calls: DeclaredMetric, time: DeclaredMetric) -> Counts:
    return {
        (metric, (name,)): value
        for name, total in table.items()
        for metric, value in zip((calls, time), total, strict=True)
    }


def in_unit(metric: DeclaredMetric, value: int) -> float:
    """Converts sdiag's microseconds to seconds, for a metric that is in seconds."""
    return value / _MICRO if metric.unit == "s" else value


def _daily(diag: Diag) -> Counts:
    counts = {series: diag.stats[stat] for stat, series in _RESET_AT_MIDNIGHT.items() if stat in diag.stats}
    return counts | {(EXITS, key): count for key, count in diag.exits.items()}


def _lasting(diag: Diag) -> Counts:
    counts = rpc_counts(diag.rpcs, RPC_CALLS, RPC_TIME)
    if "bf_backfilled_jobs" in diag.stats:
        counts[BACKFILLS, ("job",)] = diag.stats["bf_backfilled_jobs"]
    return counts


@family.reads("diag")
def describe_scheduler(context: FamilyContext) -> Iterator[Item]:
    diag = context.view.diag
    for stat, (metric, key) in _GAUGES.items():
        if stat in diag.stats:
            yield metric, key, in_unit(metric, diag.stats[stat])
    for (metric, key), grown in growth(context, family, _daily(diag), _lasting(diag)).items():
        context.counters.add(metric, key, in_unit(metric, grown))
    yield from context.counters.offer(CYCLES, EXITS, BACKFILLS, SUBMISSIONS, RPC_CALLS, RPC_TIME)


@family.reads("ping", gives=[CONTROLLER_UP])
def ping_controllers(context: FamilyContext) -> Iterator[Point]:
    by_role = group_by(
        context.view.controllers, lambda c: (c.host, "primary" if c.mode == "primary" else "backup")
    )
    for key, controllers in by_role.items():
        yield CONTROLLER_UP, key, int(all(controller.up for controller in controllers))
