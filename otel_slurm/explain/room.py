"""Compares what a job asks for with what the nodes of its partitions have idle."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from otel_slurm.explain import words
from otel_slurm.explain.report import Room, UnavailableNode
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.model.node_states import is_available, node_state
from otel_slurm.model.nodes import Node
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.view.cluster import ClusterView

_SIMPLE_CONSTRAINTS = re.compile(r"[\w.-]+(?:[&,][\w.-]+)*|[\w.-]+(?:\|[\w.-]+)+")


def _idle_on(node: Node, partition: str, view: ClusterView) -> Counter[str]:
    """What a job of this partition could take. A typed device counts both as gpu and as gpu:TYPE."""
    idle: Counter[str] = Counter()
    for resource, device_type, amounts in view.access.resource_states(node, [partition]):
        idle[resource] += amounts["idle"]
        if device_type != ANY:
            idle[words.typed(resource, device_type)] += amounts["idle"]
    return idle


def room_for(record: JobRecord, view: ClusterView) -> Iterator[Room]:
    spec = record.job.spec
    needed = _needed_per_node(spec)
    candidates = _candidates(record, view.nodes)
    for partition in spec.partitions:
        idle = [_idle_on(node, partition, view) for node in candidates if partition in node.partitions]
        yield Room(
            partition=partition,
            needed_per_node=needed,
            most_idle={name: max((on_node[name] for on_node in idle), default=0) for name in needed},
            nodes_with_room=sum(all(on_node[name] >= needed[name] for name in needed) for on_node in idle),
        )


def unavailable_nodes(record: JobRecord, nodes: Sequence[Node]) -> list[UnavailableNode]:
    """Of the nodes that the job could otherwise use."""
    partitions = set(record.job.spec.partitions)
    return [
        UnavailableNode(name=node.name, state=node_state(node), reason=node.reason)
        for node in _candidates(record, nodes)
        if partitions.intersection(node.partitions) and not is_available(node)
    ]


def _needed_per_node(spec: JobSpec) -> dict[str, int]:
    """An even share. Some node must give at least this much, however the job is spread."""
    node_count = spec.resources.get("node", 1)
    return {
        name: -(-number // node_count)
        for name, number in words.with_gpu_types(spec.resources, spec.gpus).items()
        if name != "node" and not name.startswith("license/")
    }


def _candidates(record: JobRecord, nodes: Sequence[Node]) -> list[Node]:
    spec = record.job.spec
    required = set(expand_hosts(record.required_nodes))
    if len(required) >= spec.resources.get("node", 1):
        return [node for node in nodes if node.name in required]
    return [node for node in nodes if _has_features(node, spec.constraints)]


def _has_features(node: Node, constraints: str) -> bool:
    """Counts and brackets are about the job's nodes together, so they rule out no single node."""
    if not _SIMPLE_CONSTRAINTS.fullmatch(constraints):
        return True
    present = [feature in node.features for feature in re.split("[&,|]", constraints)]
    return any(present) if "|" in constraints else all(present)
