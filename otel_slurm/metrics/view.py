"""A snapshot as the families see it: with the site's labels, and without what it leaves out."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.metrics.cohorts import Cohort, group_by
from otel_slurm.metrics.totals import Totals
from otel_slurm.model import Node, Shortfall, Snapshot

State = TypeVar("State")


class DeliveryCounts(NamedTuple):
    """Readings of one cluster, at one destination."""

    sent: int = 0
    rejected: int = 0
    dropped: int = 0
    backlog: int = 0


class Labels:
    """The settings that decide a cluster's attributes."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        def setting(name: str) -> Any:
            own = getattr(cluster, name)
            return getattr(config, name) if own is None else own

        self.queue_field: str = setting("queue")
        self.max_faults = config.max_faults
        self._node_types: Sequence[str] = setting("node_types")
        self.excludes_pool = _matcher(setting("exclude_pools"))
        self.excludes_queue = _matcher(setting("exclude_queues"))
        self.excludes_pools = bool(setting("exclude_pools"))

    def queue(self, account: str, pool: str, user: str) -> str:
        return account if self.queue_field == "account" else pool if self.queue_field == "partition" else user

    def excludes_account(self, account: str) -> bool:
        return self.queue_field == "account" and self.excludes_queue(account)

    def pools(self, partitions: tuple[str, ...]) -> tuple[str, ...]:
        return (
            tuple(p for p in partitions if not self.excludes_pool(p)) if self.excludes_pools else partitions
        )

    def node_type(self, features: Sequence[str]) -> str:
        return next((feature for feature in features if feature in self._node_types), "default")


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    match = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
    return lambda name: match(name) is not None


@dataclass
class View:
    snapshot: Snapshot
    labels: Labels
    totals: Totals
    deliveries: Mapping[str, DeliveryCounts] = field(default_factory=dict)
    memory: dict[type, Any] = field(default_factory=dict)
    shortfalls: list[Shortfall] = field(default_factory=list)  # the snapshot's, and what families find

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
            if pools := self.labels.pools(spec.partitions):
                queue = self.labels.queue(spec.account, pools[0], spec.user)
                if not self.labels.excludes_queue(queue):
                    cohorts.append(Cohort(spec, jobs, queue, pools, self.now))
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
        if not self.labels.excludes_pools:
            return self.snapshot.nodes
        pooled = ((node, self.labels.pools(node.partitions)) for node in self.snapshot.nodes)
        return [replace(node, partitions=pools) for node, pools in pooled if pools or not node.partitions]

    @cached_property
    def alike_nodes(self) -> list[tuple[Node, int]]:
        """One node for all with the same pools, features, state and use, and how many they are."""
        kind = attrgetter(
            *("base", "flags", "partitions", "features", "gres"),
            *("cpus", "system_cpus", "allocated_cpus", "memory", "system_memory", "allocated_memory"),
        )
        return [(nodes[0], len(nodes)) for nodes in group_by(self.nodes, kind).values()]

    @cached_property
    def pools(self) -> list[str]:
        """Every pool that any source knows of."""
        listed = self.labels.pools(tuple(pool.name for pool in self.snapshot.partitions))
        of_nodes = (pool for node, _ in self.alike_nodes for pool in node.partitions)
        return sorted({*listed, *of_nodes, *(pool for cohort in self.cohorts for pool in cohort.pools)})
