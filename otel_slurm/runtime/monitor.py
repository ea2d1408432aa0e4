"""One cluster's parts: the poller that reads it, its history, and the evaluator of its families."""

from collections.abc import Mapping, Sequence

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.engine.family import Family
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.families.catalogue import choose_families, sources_of
from otel_slurm.history.readings import JobTracker
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.model.snapshot import ESSENTIAL, Snapshot, SourceName
from otel_slurm.runtime.poller import Poller
from otel_slurm.runtime.problem_log import ProblemLog
from otel_slurm.slurm.connect import connect

SINGLE_READING_LOOK_BACK = 3600  # seconds of accounting


class ClusterMonitor:
    def __init__(
        self, config: Config, cluster: Cluster, families: Sequence[Family], poller: Poller, repeating: bool
    ) -> None:
        self.cluster = cluster
        self.metrics = [metric for family in families for metric in family.metrics]
        self.poller = poller
        self.evaluator = Evaluator(families, config, cluster, repeating)
        self.problems = ProblemLog()
        self._tracker = JobTracker() if any(family.history for family in families) else None
        self._closed = False

    def take(self, deliveries: Mapping[str, DeliveryCounts] | None = None) -> MetricSet:
        """One reading."""
        return self.evaluate(self.poller.read(), deliveries)

    def evaluate(
        self, snapshot: Snapshot, deliveries: Mapping[str, DeliveryCounts] | None = None
    ) -> MetricSet:
        changes = self._tracker.update(snapshot) if self._tracker else None
        reading = self.evaluator.evaluate(snapshot, changes, deliveries)
        if not self._closed:  # closing kills the queries, which is no fault of Slurm's
            self.problems.of_sources(reading.cluster, reading.status, reading.shortfalls)
            self.problems.of_budget(reading)
        return reading

    def close(self) -> None:
        self._closed = True
        self.poller.close()


def open_cluster(
    config: Config,
    cluster: Cluster,
    *,
    repeating: bool = True,
    only: Sequence[SourceName] | None = None,
    user_names: bool = False,
) -> ClusterMonitor:
    """`repeating=False` is for a command that takes one reading and ends.

    Such a reading has no earlier one to start from. So it looks back in accounting, and shows a new
    counter's value at once. It also reads jobs and nodes whichever families are on, for the exit status.
    """
    families = choose_families(config)
    sources = only or sorted({*sources_of(families), *(() if repeating else ESSENTIAL)})
    user_names = (
        user_names
        or any(family.user_names for family in families)
        or ClusterSettings(config, cluster).queue_field == "user"
    )
    backend, recorded_at = connect(config, cluster, user_names)
    look_back = 0 if repeating and not recorded_at else SINGLE_READING_LOOK_BACK
    poller = Poller(backend, sources, config, cluster.name, look_back, recorded_at)
    return ClusterMonitor(config, cluster, families, poller, repeating)
