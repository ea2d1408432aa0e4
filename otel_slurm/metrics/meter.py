"""Runs the chosen families on each snapshot of one cluster."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from otel_slurm.config import Cluster, Config
from otel_slurm.metrics import agent
from otel_slurm.metrics.budget import Budget, Output
from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import HistogramPoint, Key, Metric
from otel_slurm.metrics.totals import Totals
from otel_slurm.metrics.view import DeliveryCounts, Labels, View
from otel_slurm.model import Shortfall, Snapshot, SourceName, SourceStatus


@dataclass(frozen=True)
class Reading:
    cluster: str
    time: float
    series: Mapping[Metric, Mapping[Key, float]]
    histograms: Sequence[HistogramPoint]
    status: Mapping[SourceName, SourceStatus]
    shortfalls: Sequence[Shortfall]
    series_by_family: Mapping[str, int]
    limited_by: Mapping[str, str]  # the families that were folded or cut, and the setting that lifts it
    dropped: Sequence[Metric]


class Meter:
    def __init__(
        self, families: Sequence[Family], config: Config, cluster: Cluster, repeating: bool = True
    ) -> None:
        self._families = families
        self._labels = Labels(config, cluster)
        self._budget = Budget(config.max_series)
        self._totals = Totals(config.max_series, repeating)
        self._memory: dict[type, Any] = {}
        self._shortfalls: list[Shortfall] = []

    def view(self, snapshot: Snapshot, deliveries: Mapping[str, DeliveryCounts] | None = None) -> View:
        return View(
            snapshot, self._labels, self._totals, deliveries or {}, self._memory, [*snapshot.shortfalls]
        )

    def measure(self, snapshot: Snapshot, deliveries: Mapping[str, DeliveryCounts] | None = None) -> Reading:
        view = self.view(snapshot, deliveries)
        # While a source fails, nothing says that its shortfall is mended.
        failed = {name for name, status in snapshot.status.items() if status.error}
        view.shortfalls += [shortfall for shortfall in self._shortfalls if shortfall.source in failed]
        self._shortfalls = view.shortfalls
        self._totals.folded.clear()
        # The agent's own family gives way last, but runs last, as it reports what the others find.
        outputs = [
            Output.of(fill, family.name, fill.function(view))
            for family in sorted(self._families, key=lambda family: family is agent.family)
            for fill in family.fills
            if all(map(snapshot.has, fill.needs))
        ]
        outputs.sort(key=lambda output: output.family != agent.family.name)
        reports_budget = agent.family in self._families
        own_series = 2 * len(self._families) if reports_budget else 0
        fitted = self._budget.fit(outputs, reserved=own_series + 1)  # and target_info
        counts = Counter(
            {family.name: own_series if family is agent.family else 0 for family in self._families}
        )
        for metric, count in fitted.series_by_metric().items():
            counts[metric.family] += count
        for family, names in self._totals.folded.items():
            fitted.left_out[family] += len(names)
            fitted.limited_by[family] = "max_series"
        series: dict[Metric, dict[Key, float]] = defaultdict(dict)
        for (metric, key), value in fitted.series.items():
            series[metric][key] = value
        if reports_budget:
            series[agent.SERIES] = {(family,): count for family, count in counts.items()}
            series[agent.FOLDED] = {(family,): fitted.left_out[family] for family in counts}
        return Reading(
            cluster=snapshot.cluster,
            time=snapshot.time + snapshot.clock_offset,
            series=dict(series),
            histograms=fitted.histograms,
            status=snapshot.status,
            shortfalls=view.shortfalls,
            series_by_family=counts,
            limited_by=fitted.limited_by,
            dropped=fitted.dropped,
        )
