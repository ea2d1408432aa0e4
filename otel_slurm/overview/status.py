"""What the status page knows of one cluster, or of one node."""

from collections.abc import Iterable
from typing import NamedTuple

from otel_slurm.engine.series import DeclaredMetric
from otel_slurm.overview.node import NodeOverview
from otel_slurm.overview.records import ClusterOverview
from otel_slurm.overview.trust import Trust

Overview = ClusterOverview | NodeOverview


class Names(NamedTuple):
    """Which names the page may show: those that /metrics has too."""

    queues: bool
    pools: bool
    faulty_nodes: bool
    jobs: bool


def names_in(metrics: Iterable[DeclaredMetric]) -> Names:
    attributes = {frozenset(metric.attributes) for metric in metrics}

    def has(*wanted: str) -> bool:
        return any(each.issuperset(wanted) for each in attributes)

    return Names(has("queue"), has("pool") or has("partition"), has("node", "reason"), has("job_id", "user"))


class Reading(NamedTuple):
    cluster: str
    time: float  # on this host's clock
    monotonic_time: float
    trust: Trust
    names: Names
    overview: Overview | None  # None until Slurm has told whether it sets PrivateData


class Status(NamedTuple):
    """As it is when the page is asked for."""

    name: str  # in the settings; empty if they give none
    is_replay: bool
    interval: float
    reading: Reading | None
    age: float  # of the reading
    has_failed: bool  # a bug has kept the last reading from the page
    is_stuck: bool
    reload_worked: bool

    @property
    def is_late(self) -> bool:
        """Whether a whole reading has been missed."""
        return self.is_stuck or self.age > 2 * self.interval + 2
