"""The result of evaluating the families on one snapshot."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from otel_slurm.engine.spec import HistogramPoint, Key, MetricSpec, Point
from otel_slurm.model.snapshot import Shortfall, SourceName, SourceStatus


@dataclass(frozen=True)
class MetricSet:
    cluster: str
    time: float
    series: Mapping[MetricSpec, Mapping[Key, float]]
    histograms: Sequence[HistogramPoint]
    status: Mapping[SourceName, SourceStatus]
    shortfalls: Sequence[Shortfall]
    series_by_family: Mapping[str, int]
    limited_by: Mapping[str, str]  # the families that were folded or cut, and the setting that lifts it
    dropped: Sequence[MetricSpec]  # the metrics that did not fit at all
    # The counters and histograms that the CounterStore keeps, and since when it has kept them.
    stored: Collection[MetricSpec] = ()
    stored_since: float = 0

    def without_counters(self, flag: Point) -> "MetricSet":
        """Without what the CounterStore keeps, and with a point that says so."""
        series = {metric: points for metric, points in self.series.items() if metric not in self.stored}
        metric, key, value = flag
        series[metric] = {**series.get(metric, {}), key: value}
        return replace(self, series=series, histograms=())
