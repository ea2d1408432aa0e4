"""One cluster: reads it, measures it, and logs what changed for the worse or the better."""

import logging
from collections.abc import Mapping, Sequence

from otel_slurm.catalogue import choose_families, sources_of
from otel_slurm.config import Cluster, Config
from otel_slurm.metrics.meter import Meter, Reading
from otel_slurm.metrics.view import DeliveryCounts, Labels
from otel_slurm.model import ESSENTIAL, Shortfall, Snapshot, SourceName, SourceStatus
from otel_slurm.slurm.connect import HISTORY, connect
from otel_slurm.text import gist

log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        *,
        repeating: bool = True,
        only: Sequence[SourceName] | None = None,
        user_names: bool = False,
    ) -> None:
        """A single reading always has jobs and nodes, looks back in accounting and holds no counter at 0."""
        families = choose_families(config)
        self.metrics = [metric for family in families for metric in family.metrics]
        self.meter = Meter(families, config, cluster, repeating)
        sources = only or sorted({*sources_of(families), *(() if repeating else ESSENTIAL)})
        user_names |= (
            any(family.user_names for family in families) or Labels(config, cluster).queue_field == "user"
        )
        self.reader = connect(
            config, cluster, sources, user_names=user_names, history=0 if repeating else HISTORY
        )
        self._closed = False
        self._errors: dict[str, str | None] = {}
        self._shortfalls: set[tuple[str, str]] = set()
        self._told_of_budget: set[str] = set()

    def take(self, deliveries: Mapping[str, DeliveryCounts] | None = None) -> Reading:
        return self.measure(self.reader.read(), deliveries)

    def measure(self, snapshot: Snapshot, deliveries: Mapping[str, DeliveryCounts] | None = None) -> Reading:
        reading = self.meter.measure(snapshot, deliveries)
        if not self._closed:
            self.log_sources(reading.cluster, reading.status, reading.shortfalls)
            self._log_budget(reading)
        return reading

    def close(self) -> None:
        self._closed = True
        self.reader.close()

    def log_sources(
        self, cluster: str, statuses: Mapping[SourceName, SourceStatus], shortfalls: Sequence[Shortfall]
    ) -> None:
        for source, status in statuses.items():
            cause = status.error and gist(status.error)
            if cause != self._errors.get(source):
                if cause:
                    log.error("%s: cannot read %s: %s", cluster, source, status.error)
                else:
                    log.info("%s: %s can be read again", cluster, source)
            self._errors[source] = cause
        for short, reason, remedy in shortfalls:
            if (short, reason) not in self._shortfalls:
                log.warning("%s: %s is incomplete (%s): %s", cluster, short, reason, remedy)
        self._shortfalls = {(short, reason) for short, reason, _ in shortfalls}

    def _log_budget(self, reading: Reading) -> None:
        news = {
            **{
                f"the family {family} is folded or cut": setting
                for family, setting in reading.limited_by.items()
            },
            **{f"{metric.name} does not fit and is left out": "max_series" for metric in reading.dropped},
        }
        for what, setting in news.items():
            if what not in self._told_of_budget:
                log.warning("%s: %s; raise %s to keep all", reading.cluster, what, setting)
        self._told_of_budget.update(news)
