"""One cluster's settings, with the top-level ones filled in."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from otel_slurm.config.patterns import matcher, split_names
from otel_slurm.config.schema import AttributeTables, Cluster, Config
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.runs import Run

_names = lru_cache(maxsize=16)(split_names)  # every cluster asks for the top-level lists


class NameFilter(NamedTuple):
    """An include_ list and its exclude_ list."""

    key: str  # "pools" or "queues"
    include: Sequence[str]
    exclude: Sequence[str]
    any_case: bool
    is_shared: bool  # the include_ list serves several clusters

    @property
    def is_set(self) -> bool:
        return bool(self.include or self.exclude)

    def excluder(self) -> Callable[[str], bool]:
        is_excluded = matcher(self.exclude, self.any_case)
        if not self.include:
            return is_excluded
        is_included = matcher(self.include, self.any_case)
        return lambda name: is_excluded(name) or not is_included(name)


class ClusterSettings:
    """The settings that decide a cluster's attributes."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        def setting(name: str) -> Any:
            own = getattr(cluster, name)
            return getattr(config, name) if own is None else own

        def name_filter(key: str, any_case: bool) -> NameFilter:
            include, exclude = (_names(tuple(setting(f"{way}_{key}"))) for way in ("include", "exclude"))
            is_shared = getattr(cluster, f"include_{key}") is None and len(config.clusters) > 1
            return NameFilter(key, include, exclude, any_case, is_shared)

        self.queue_field: str = setting("queue")
        self.max_faults = config.max_faults
        self._node_types = frozenset(_names(tuple(setting("node_types"))))

        self.attributes: Mapping[str, str] = config.attributes | cluster.attributes
        self.account_attributes: AttributeTables = config.account_attributes | cluster.account_attributes
        self.node_attributes: AttributeTables = config.node_attributes | cluster.node_attributes

        self.pool_filter = pools = name_filter("pools", any_case=False)
        self.excludes_pool = pools.excluder()
        self.excludes_pools = pools.is_set
        self.keeps_nodes_without_pool = not pools.include

        # Slurm takes an account's name in any letter case, and reports it in lower case.
        self.queue_filter = queues = name_filter("queues", any_case=self.queue_field == "account")
        self.excludes_queue = queues.excluder()
        self.hides_users = queues.is_set and self.queue_field != "partition"

        self.excluded_values = {"pool": self.excludes_pool} if pools.is_set else {}  # by attribute
        if queues.is_set:
            self.excluded_values["queue"] = self.excludes_queue

    def queue(self, account: str, pool: str, user: str) -> str:
        return account if self.queue_field == "account" else pool if self.queue_field == "partition" else user

    def place_of(self, job: JobSpec) -> tuple[str, tuple[str, ...]] | None:
        """The job's queue and pools, or None if it is excluded."""
        pools = self.pools(job.partitions)
        if not pools:
            return None
        queue = self.queue(job.account, pools[0], job.user)
        return None if self.excludes_queue(queue) else (queue, pools)

    def queue_of(self, run: Run) -> str | None:
        """The run's queue, or None if the run is excluded."""
        queue = self.queue(run.account, run.partition, run.user)
        if self.excluded_values and (self.excludes_pool(run.partition) or self.excludes_queue(queue)):
            return None
        return queue

    def excludes_account(self, account: str) -> bool:
        return self.queue_field == "account" and self.excludes_queue(account)

    def excludes_association(self, user: str, account: str, partition: str | None) -> bool:
        """An association without a partition is for all of them."""
        if partition is None and self.queue_field == "partition":
            return False
        if partition and self.excludes_pool(partition):
            return True
        return self.excludes_queue(self.queue(account, partition or "", user))

    def pools(self, partitions: tuple[str, ...]) -> tuple[str, ...]:
        return (
            tuple(p for p in partitions if not self.excludes_pool(p)) if self.excludes_pools else partitions
        )

    def node_type(self, features: Sequence[str]) -> str:
        return next(filter(self._node_types.__contains__, features), "default")
