"""A snapshot as the families see it: grouped, and without the pools and queues that are excluded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.claims import with_claims
from otel_slurm.engine.cohorts import Cohort
from otel_slurm.engine.counters import CounterStore
from otel_slurm.history.changes import Changes
from otel_slurm.model.access import AccessRules
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.model.nodes import Node
from otel_slurm.model.snapshot import Shortfall, Snapshot
from otel_slurm.support.grouping import group_by

State = TypeVar("State")


@dataclass
class FamilyContext:
    snapshot: Snapshot
    settings: ClusterSettings
    counters: CounterStore
    memory: dict[type, Any]
    changes: Changes = field(default_factory=Changes)  # what happened since the last reading
    deliveries: Mapping[str, DeliveryCounts] = field(default_factory=dict)  # by destination
    event_deliveries: Mapping[str, DeliveryCounts] = field(default_factory=dict)
    shortfalls: Sequence[Shortfall] = ()

    def remembered(self, kind: type[State]) -> State:
        """The one object of this class that lasts from reading to reading."""
        if kind not in self.memory:
            self.memory[kind] = kind()
        state: State = self.memory[kind]
        return state

    @cached_property
    def now(self) -> int:
        return int(self.snapshot.time)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        cohorts = []
        for spec, jobs in group_by(self.snapshot.jobs, attrgetter("spec")).items():
            if place := self.settings.place_of(spec):
                cohorts.append(Cohort(spec, jobs, *place, self.now))
        return cohorts

    @cached_property
    def pending(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.spec.state == "pending"]

    @cached_property
    def running(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.spec.state == "running"]

    @cached_property
    def nodes(self) -> Sequence[Node]:
        """Without those that are only in excluded pools."""
        nodes = with_claims(self.snapshot)
        if not self.settings.excludes_pools:
            return nodes
        pooled = ((node, self.settings.pools(node.partitions)) for node in nodes)
        spares = self.settings.keeps_nodes_without_pool
        return [
            replace(node, partitions=pools)
            for node, pools in pooled
            if pools or (spares and not node.partitions)
        ]

    @cached_property
    def alike_nodes(self) -> list[tuple[Node, int]]:
        """One node for all with the same pools, features, state and use, and how many they are."""
        kind = attrgetter(
            *("base", "flags", "partitions", "features", "gres", "sockets", "owned", "claims"),
            *("cpus", "system_cpus", "allocated_cpus", "memory", "system_memory", "allocated_memory"),
        )
        return [(nodes[0], len(nodes)) for nodes in group_by(self.nodes, kind).values()]

    @cached_property
    def access(self) -> AccessRules:
        return AccessRules(self.snapshot.partitions, self.snapshot.config)

    @cached_property
    def pools(self) -> list[str]:
        """Every pool that any source knows of."""
        listed = self.settings.pools(tuple(pool.name for pool in self.snapshot.partitions))
        of_nodes = (pool for node, _ in self.alike_nodes for pool in node.partitions)
        return sorted({*listed, *of_nodes, *(pool for cohort in self.cohorts for pool in cohort.pools)})
