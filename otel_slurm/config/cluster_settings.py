"""One cluster's settings, with the top-level ones filled in."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import Any

from otel_slurm.config.schema import Cluster, Config
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.runs import Run


class ClusterSettings:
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
        return None if self.excludes_pool(run.partition) or self.excludes_queue(queue) else queue

    def excludes_account(self, account: str) -> bool:
        return self.queue_field == "account" and self.excludes_queue(account)

    def pools(self, partitions: tuple[str, ...]) -> tuple[str, ...]:
        return (
            tuple(p for p in partitions if not self.excludes_pool(p)) if self.excludes_pools else partitions
        )

    def node_type(self, features: Sequence[str]) -> str:
        return next((feature for feature in features if feature in self._node_types), "default")


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda name: False
    match = re.compile("|".join(map(fnmatch.translate, patterns))).match
    return lambda name: match(name) is not None
