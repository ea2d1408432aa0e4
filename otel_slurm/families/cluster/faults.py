"""Nodes that are out of service, and since when."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Cap, Foldable, Item, Point
from otel_slurm.families.points import statistic_points
from otel_slurm.model.names import NONE
from otel_slurm.model.node_states import FAULT_STATES, node_state
from otel_slurm.model.nodes import Node

family = Family("faults", "Nodes that are down, draining or drained.")

NODE_AGE = family.gauge(
    "slurm.node.fault.age",
    "s",
    ("node", "state", "reason"),
    "Time since the node's reason was set; for the newest max_faults such nodes.",
)
POOL_AGE = family.gauge(
    "slurm.pool.fault.age",
    "s",
    ("pool", "state", "statistic"),
    "Time since the reason was set, over all such nodes of the pool, so that a forgotten drain shows.",
)

LONGEST_REASON = 100


@family.reads("nodes")
def time_faults(context: FamilyContext) -> Iterator[Item]:
    def age(node: Node) -> int:
        return max(0, context.view.now - (node.reason_time or 0))

    def node_points(name: str, node: Node) -> Iterator[Point]:
        yield NODE_AGE, (name, node_state(node), node.reason[:LONGEST_REASON] or NONE), age(node)

    faulty = {
        node.name: node
        for node in context.view.nodes
        if node.reason_time and node_state(node) in FAULT_STATES
    }
    ages: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for node in faulty.values():
        for pool in node.partitions:
            ages[pool, node_state(node)][age(node)] += 1
    for key, tally in ages.items():
        yield from statistic_points(POOL_AGE, key, tally)
    yield Foldable(
        faulty, node_points, lambda node: -age(node), cap=Cap("max_faults", context.settings.max_faults)
    )
