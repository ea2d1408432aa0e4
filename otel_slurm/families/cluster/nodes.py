"""Series for each node."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.model.names import NONE
from otel_slurm.model.node_states import node_state
from otel_slurm.model.nodes import Node

family = Family("nodes", "About ten series for each node.", "optional")

RESOURCES = family.amount(
    "slurm.node.resource.amount",
    "",
    ("node", "resource_type", "state"),
    "The node's resources by state, without the states that are 0. Memory is in bytes.",
)
STATUS = family.amount("slurm.node.status", "", ("node", "state"), "1 for the node's state.")
LOAD = family.gauge(
    "slurm.node.load", "", ("node",), "The five-minute load average that slurmd last reported."
)
FREE_MEMORY = family.gauge(
    "slurm.node.free.memory",
    "By",
    ("node",),
    "Free memory that slurmd last reported; the page cache counts as used.",
)
SOCKETS = family.gauge("slurm.node.socket.count", "{socket}", ("node",), "CPU sockets.")
INFO = family.gauge(
    "slurm.node.info",
    "",
    ("node", "node_type", "pools", "os", "architecture", "features"),
    "1, with what describes the node. Lists are joined by commas.",
)

# slurmd is silent in these states, and Slurm goes on showing its last load and free memory.
_SILENT = frozenset(("down", "unknown", "powered_down", "powering_down", "powering_up", "not_responding"))


@family.reads("nodes", also=("partitions", "reservations"))
def describe_nodes(context: FamilyContext) -> Iterator[Item]:
    def points(name: str, node: Node) -> Iterator[Point]:
        yield STATUS, (name, node_state(node)), 1
        for resource, _, amounts in context.view.access.resource_states(node, node.partitions):
            yield from (
                (RESOURCES, (name, resource, use), amount) for use, amount in amounts.items() if amount
            )
        silent = _SILENT & {node.base, *node.flags}
        reported = () if silent else ((LOAD, node.load), (FREE_MEMORY, node.free_memory))
        for metric, value in ((SOCKETS, node.sockets), *reported):
            if value is not None:
                yield metric, (name,), value
        described = (",".join(node.partitions), node.os, node.architecture, ",".join(node.features))
        yield (
            INFO,
            (name, context.settings.node_type(node.features), *(text or NONE for text in described)),
            1,
        )

    yield Foldable({node.name: node for node in context.view.nodes}, points, lambda node: node.cpus)
