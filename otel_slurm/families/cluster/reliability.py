"""Which nodes go out of service, and which make jobs fail."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Cap, Foldable, Item, Point
from otel_slurm.history.changes import FailureStreak

Value = TypeVar("Value")

family = Family(
    "reliability",
    "Outages of nodes, and the runs that fail on them. Only the worst max_faults nodes have series.",
    history=True,
)

OUTAGES = family.counter(
    "slurm.pool.outages",
    "{outage}",
    ("pool",),
    "Times a node of the partition went down, or was drained.",
    needs_two_readings=True,
)
NODE_OUTAGES = family.amount(
    "slurm.node.outage.count", "{outage}", ("node",), "Outages begun in the last 24 hours."
)
STREAK = family.amount(
    "slurm.node.failure.streak", "{run}", ("node",), "Runs in a row that failed here, since the last success."
)
STREAK_USERS = family.amount(
    "slurm.node.failure.user.count",
    "{user}",
    ("node",),
    "Distinct users among the runs that failed here in a row, up to 100.",
)
STREAK_WEIGHT = family.amount(
    "slurm.node.failure.weight",
    "{run}",
    ("node",),
    "Failed runs in a row, at most 3 for each user, so that one broken script does not blame the node.",
)
LOST = family.amount(
    "slurm.node.lost.time",
    "s",
    ("node", "resource_type"),
    "Resource-seconds of the runs that this node's failures ended in the last 24 hours.",
)


@family.reads("nodes", also=("outages",), gives=[OUTAGES, NODE_OUTAGES])
def count_outages(context: FamilyContext) -> Iterator[Item]:
    recent = context.changes.outages_in_last_day
    if recent is None:
        return
    pools = {node.name: node.partitions for node in context.view.nodes}
    for pool in set().union(*pools.values()):
        context.counters.add(OUTAGES, (pool,), 0)
    for outage in context.changes.outages_started:
        for pool in pools.get(outage.node, ()):
            context.counters.add(OUTAGES, (pool,), 1)
    yield from context.counters.offer(OUTAGES)
    yield _worst(context, recent, lambda node, count: [(NODE_OUTAGES, (node,), count)], float)


@family.reads("nodes", also=("jobs", "accounting", "diag"))
def count_failures(context: FamilyContext) -> Iterator[Item]:
    def streak_points(node: str, streak: FailureStreak) -> Iterator[Point]:
        yield STREAK, (node,), streak.runs
        yield STREAK_USERS, (node,), streak.users
        yield STREAK_WEIGHT, (node,), streak.weight

    def lost_points(node: str, amounts: Mapping[str, int]) -> Iterator[Point]:
        return ((LOST, (node, resource), amount) for resource, amount in amounts.items() if amount)

    changes = context.changes
    if changes.known:
        yield _worst(context, changes.failure_streaks, streak_points, _suspicion)
        yield _worst(context, changes.lost_in_last_day, lost_points, lambda amounts: amounts.get("cpu", 0))


def _suspicion(streak: FailureStreak) -> float:
    """Ranks a node's streak by its weight, and then by its length.

    So one user's long streaks cannot push out a node that fails everyone's jobs.
    """
    return streak.weight + streak.runs / (streak.runs + 1)


def _worst(
    context: FamilyContext,
    by_node: Mapping[str, Value],
    points: Callable[[str, Value], Iterable[Point]],
    size: Callable[[Value], float],
) -> Foldable[Value]:
    """A breakdown by node, in which only the largest max_faults have series."""
    members = {node.name: by_node[node.name] for node in context.view.nodes if node.name in by_node}
    return Foldable(members, points, size, cap=Cap("max_faults", context.settings.max_faults))
