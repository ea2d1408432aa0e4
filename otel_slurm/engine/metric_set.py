"""The result of evaluating the families on one snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from otel_slurm.engine.spec import HistogramPoint, Key, MetricSpec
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
