"""Joins the layers of a hierarchical resource, which Slurm lists as licences of the same name."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.cluster import License
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.support.grouping import group_by

_ANY_LAYER = 1  # the mode in which a job draws on one layer. In the others it draws on all above its nodes
_MOST_NAMES = 1_000_000
_REMEDY = (
    "slurmrestd does not tell how the layers of a hierarchical resource overlap, so they are added up; "
    "read with Slurm's commands"
)


class Layer(NamedTuple):
    counts: License
    nodes: str  # a host list; empty for an ordinary licence
    mode: int | None


class _Placed(NamedTuple):
    counts: License
    nodes: frozenset[str]


def join_layers(rows: Parsed[list[Layer]]) -> Parsed[list[License]]:
    licenses, shortfalls = [], dict(rows.shortfalls)
    for layers in group_by(rows.value, lambda layer: layer.counts.name).values():
        counts, mode = [layer.counts for layer in layers], layers[0].mode
        if len(layers) > 1 and mode != _ANY_LAYER:
            placed = _placed(layers)
            if placed and mode is not None:
                counts = _outermost(placed)
            elif not placed or _overlap(placed):
                shortfalls["layers_estimated"] = _REMEDY
        licenses.append(replace(_added_up(counts), layered=bool(layers[0].nodes)))
    return Parsed(licenses, shortfalls)


def _placed(layers: Sequence[Layer]) -> list[_Placed]:
    """Empty if the nodes of a layer are not known."""
    placed, names = [], 0
    for layer in layers:
        try:
            nodes = frozenset(expand_hosts(layer.nodes))
        except ValueError:
            return []
        if not nodes or (names := names + len(nodes)) > _MOST_NAMES:
            return []
        placed.append(_Placed(layer.counts, nodes))
    return placed


def _overlap(layers: Sequence[_Placed]) -> bool:
    return sum(len(layer.nodes) for layer in layers) > len(_nodes_of(layers))


def _nodes_of(layers: Sequence[_Placed]) -> set[str]:
    return {node for layer in layers for node in layer.nodes}


def _outermost(layers: Sequence[_Placed]) -> list[License]:
    """The layers that are inside no other, each with no more free than the layers inside it have."""
    outermost: list[_Placed] = []
    for layer in sorted(layers, key=lambda layer: len(layer.nodes)):
        inside = [other for other in outermost if other.nodes <= layer.nodes]
        outermost = [other for other in outermost if not other.nodes <= layer.nodes]
        counts = layer.counts
        if _nodes_of(inside) == layer.nodes:
            free = _added_up([other.counts for other in inside]).free
            if free is not None and (counts.free is None or free < counts.free):
                counts = replace(counts, total=counts.used + free, free=free)
        outermost.append(_Placed(counts, layer.nodes))
    return [layer.counts for layer in outermost]


def _added_up(layers: Sequence[License]) -> License:
    def total(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(filter(None, counts))

    return replace(
        layers[0],
        total=total([layer.total for layer in layers]),
        used=sum(layer.used for layer in layers),
        free=total([layer.free for layer in layers]),
        reserved=total([layer.reserved for layer in layers]),
    )
