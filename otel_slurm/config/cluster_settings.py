"""One cluster's settings, with the top-level ones filled in."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from otel_slurm.config.schema import AttributeTables, Cluster, Config
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.runs import Run

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class ClusterSettings:
    """The settings that decide a cluster's attributes."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        def setting(name: str) -> Any:
            own = getattr(cluster, name)
            return getattr(config, name) if own is None else own

        self.queue_field: str = setting("queue")
        self.max_faults = config.max_faults
        self._node_types = split_names(setting("node_types"))

        self.attributes: Mapping[str, str] = config.attributes | cluster.attributes
        self.account_attributes: AttributeTables = config.account_attributes | cluster.account_attributes
        self.node_attributes: AttributeTables = config.node_attributes | cluster.node_attributes

        pools = split_names(setting("include_pools")), split_names(setting("exclude_pools"))
        self.excludes_pool = _excluder(*pools)
        self.excludes_pools = any(pools)
        self.keeps_nodes_without_pool = not pools[0]

        queues = split_names(setting("include_queues")), split_names(setting("exclude_queues"))
        # Slurm takes an account's name in any letter case, and reports it in lower case.
        self.excludes_queue = _excluder(*queues, any_case=self.queue_field == "account")
        self.hides_users = any(queues) and self.queue_field != "partition"

        self.excluded_values = {"pool": self.excludes_pool} if any(pools) else {}  # by attribute
        if any(queues):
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
        """None if the run is excluded."""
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


def split_names(items: Sequence[str]) -> list[str]:
    """No name of Slurm's holds a comma, so "a,b" is two, as in slurm.conf."""
    return [name.strip() for item in items for name in _COMMA_OUTSIDE_BRACKETS.split(item) if name.strip()]


def matcher(patterns: Sequence[str], any_case: bool = False) -> Callable[[str], bool]:
    if not patterns:
        return lambda name: False
    expression = "|".join(map(fnmatch.translate, patterns))
    match = re.compile(expression, re.IGNORECASE if any_case else 0).match
    return lambda name: match(name) is not None


def _excluder(
    include: Sequence[str], exclude: Sequence[str], any_case: bool = False
) -> Callable[[str], bool]:
    if not include:
        return matcher(exclude, any_case)
    is_included, is_excluded = matcher(include, any_case), matcher(exclude, any_case)
    return lambda name: is_excluded(name) or not is_included(name)
