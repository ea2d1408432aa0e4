"""Works out what a newcomer's job could have of a node now.

A newcomer is any user who may submit to the partition, but has no job on the node and no reservation.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from otel_slurm.model.cluster import Partition, SlurmSettings
from otel_slurm.model.nodes import Node
from otel_slurm.support.grouping import group_by
from otel_slurm.view.idle.resources import (
    RESOURCE_STATES,
    Access,
    ResourceStates,
    node_access,
    resource_states,
)

# In these releases, a partition with no job on a node has other partitions' CPUs counted against its limit.
_COUNTS_OTHERS_CPUS = re.compile(r"24\.11\.[1-9]|25\.05\.[0-2]\b")
_STRANDED = Access("stranded")
# Stands for a partition that is not listed: it is newer than the list, or the list could not be read.
_ORDINARY = Partition("", "up", None, None)


class AccessRules:
    """The partitions' settings, applied to nodes."""

    def __init__(self, partitions: Iterable[Partition], settings: SlurmSettings) -> None:
        self._partitions = {partition.name: partition for partition in partitions}
        self._counts_memory = settings.counts_memory is not False
        self._counts_others_cpus = bool(_COUNTS_OTHERS_CPUS.match(settings.version or ""))

    def is_closed(self, pool: str) -> bool:
        return self._partition(pool).is_closed

    def alike(self, pools: Sequence[str]) -> list[list[str]]:
        """Groups the pools that have the same access to any node."""

        def rules(pool: str) -> Partition:
            partition = self._partition(pool)
            name = pool if partition.depends_on_its_jobs else ""
            return replace(partition, name=name, max_time=None, default_time=None, node_list="")

        return list(group_by(pools, rules).values())

    def resource_states(self, node: Node, pools: Sequence[str]) -> list[ResourceStates]:
        """The node's resources as the jobs of these pools find them. Idle is what any of them can have."""
        if len(pools) == 1:
            return resource_states(node, self._access(node, self._partition(pools[0])))
        each = [self._access(node, self._partition(pool)) for pool in pools]
        best = max((access.state for access in each), key=RESOURCE_STATES.index, default="unavailable")
        return resource_states(node, Access(best, sum(access.cpus for access in each)))

    def _partition(self, pool: str) -> Partition:
        return self._partitions.get(pool, _ORDINARY)

    def _access(self, node: Node, partition: Partition) -> Access:
        """What a job of this partition finds on the node."""
        if partition.is_closed:
            return Access("unavailable")
        access = node_access(node)
        if access.state != "idle":
            return access
        if partition.restricted:
            return Access("reserved")
        if self._lacks_memory(node, partition) or self._other_jobs_bar(node, partition):
            return _STRANDED
        limit = _cpu_limit(node, partition)
        if partition.exclusive == "node" and (node.claims.reserved_cpus or limit < node.usable_cpus):
            return Access("reserved") if node.claims.reserved_cpus else _STRANDED
        held = node.claims.cpus_of(partition.name)
        if held is None or (not held and self._counts_others_cpus):
            held = node.allocated_cpus
        cpus = min(access.cpus, limit - held)
        if cpus > 0:
            return Access("idle", cpus)
        if _can_oversubscribe(node, partition):
            return Access("idle")
        return Access("reserved") if node.claims.reserved_cpus and not access.cpus else _STRANDED

    def _lacks_memory(self, node: Node, partition: Partition) -> bool:
        counts = self._counts_memory if partition.counts_memory is None else partition.counts_memory
        return counts and node.allocated_memory + node.system_memory >= node.memory

    def _other_jobs_bar(self, node: Node, partition: Partition) -> bool:
        """Whether the jobs that are on the node keep this partition's jobs off it."""
        if not node.allocated_cpus:
            return False
        if partition.exclusive:
            return True
        if node.claims.cpus_by_partition is None:
            return False
        # Slurm keeps jobs that may share CPUs and jobs that may not on different nodes.
        present = [self._partition(name) for name, _ in node.claims.cpus_by_partition]
        if partition.forces_sharing:
            return not any(other.jobs_per_cpu > 1 or other.forces_sharing for other in present)
        return any(other.jobs_per_cpu > 1 and other is not partition for other in present)


def _cpu_limit(node: Node, partition: Partition) -> int:
    """How many of the node's CPUs the partition's jobs may hold together."""
    limit = node.cpus
    if partition.max_cpus_per_node is not None:
        limit = min(limit, partition.max_cpus_per_node)
    if partition.max_cpus_per_socket is not None:
        limit = min(limit, partition.max_cpus_per_socket * (node.sockets or 1))
    return limit


def _can_oversubscribe(node: Node, partition: Partition) -> bool:
    """Whether a further job fits on CPUs that the partition's own jobs hold."""
    if not (partition.forces_sharing and partition.jobs_per_cpu > 1 and node.allocated_cpus):
        return False
    held = node.claims.cpus_of(partition.name)
    if held is None:
        return True
    of_others = sum(cpus for _, cpus in node.claims.cpus_by_partition or ()) - held
    return held < partition.jobs_per_cpu * (node.allocated_cpus - of_others)
