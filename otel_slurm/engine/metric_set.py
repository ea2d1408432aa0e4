"""The result of evaluating the families on one snapshot."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from otel_slurm.engine.series import DeclaredMetric, HistogramPoint, Key, Point, SeriesId
from otel_slurm.model.snapshot import Shortfall, SourceName, SourceStatus


@dataclass(frozen=True)
class MetricSet:
    """Every series of one reading of one cluster, and what is known to be missing from it."""

    cluster: str
    time: float
    series: Mapping[DeclaredMetric, Mapping[Key, float]]
    histograms: Sequence[HistogramPoint]
    status: Mapping[SourceName, SourceStatus]
    shortfalls: Sequence[Shortfall]
    series_by_family: Mapping[str, int]
    limited_by: Mapping[str, str]  # the families that were folded, and the setting that lifts it
    dropped: Sequence[DeclaredMetric]  # the metrics that did not fit at all
    # The counters and histograms that the CounterStore keeps, and since when it has kept them.
    stored: Collection[DeclaredMetric] = ()
    stored_since: float = 0
    attributes: Mapping[str, str] = field(default_factory=dict)  # the site's own, for every series
    later_starts: Mapping[SeriesId, float] = field(default_factory=dict)  # where not `stored_since`

    def start_of(self, metric: DeclaredMetric, key: Key) -> float:
        """Since when a stored series has counted. One that begins anew from 0 has a new start."""
        return self.later_starts.get((metric, key), self.stored_since)

    def attributes_of(self, metric: DeclaredMetric, key: Key) -> dict[str, str]:
        """All the attributes of one series."""
        further: Key = ()
        if metric.open_ended:
            key, further = key[: len(metric.attributes)], key[len(metric.attributes) :]
        found = dict(zip(metric.attributes, key, strict=True))
        found["cluster"] = self.cluster
        if further:
            found.update(zip(further[::2], further[1::2], strict=True))
        found |= self.attributes
        return found

    def without_counters(self, flag: Point | None = None) -> "MetricSet":
        """A copy without the counters and histograms, and with the point `flag` to say why."""
        series = {metric: points for metric, points in self.series.items() if metric not in self.stored}
        if flag:
            metric, key, value = flag
            series[metric] = {**series.get(metric, {}), key: value}
        return replace(self, series=series, histograms=())
