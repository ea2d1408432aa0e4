"""A snapshot as the families see it: grouped, and without the pools and queues that are excluded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.cohorts import Cohort, cohorts_of
from otel_slurm.engine.counters import CounterStore
from otel_slurm.history.changes import Changes
from otel_slurm.model.access import AccessRules
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.nodes import Node
from otel_slurm.model.snapshot import Shortfall, Snapshot
from otel_slurm.slurm.claims import with_claims
from otel_slurm.support.grouping import group_by

State = TypeVar("State")


@dataclass
class FamilyContext:
    snapshot: Snapshot
    settings: ClusterSettings
    counters: CounterStore
    memory: dict[type, Any]
    changes: Changes = field(default_factory=Changes)  # what happened since the last reading
    agent: AgentStatus | None = None  # None in a single reading, and in the library
    shortfalls: Sequence[Shortfall] = ()

    def remembered(self, kind: type[State]) -> State:
        """The one object of this class that lasts from reading to reading.

        A reload discards it, unless the class sets `outlasts_reload`.
        """
        if kind not in self.memory:
            self.memory[kind] = kind()
        state: State = self.memory[kind]
        return state

    @cached_property
    def now(self) -> int:
        return int(self.snapshot.time)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        return cohorts_of(self.snapshot.jobs, self.settings)

    @cached_property
    def pending(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.state == "pending"]

    @cached_property
    def running(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.state == "running"]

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
        of_jobs = (pool for cohort in self.cohorts for pool in cohort.pools)
        return sorted({*listed, *of_nodes, *of_jobs})
