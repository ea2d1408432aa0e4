"""Takes one cluster's readings through a MeterProvider, once each, for OTLP and the page alike."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, Exemplar, ExemplarReservoir, MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource

from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.series import DeclaredMetric
from otel_slurm.export.collection import Collection, with_points
from otel_slurm.export.instruments import SCOPE, UNLIMITED, register_observables
from otel_slurm.export.prometheus.reader import SharingReader
from otel_slurm.support.grouping import group_by

_PROCESS_STARTED = time.time_ns()  # not the bridge's start, since a reload replaces the bridge


class SdkBridge:
    def __init__(self, metrics: Sequence[DeclaredMetric], resource: Resource) -> None:
        self.resource = resource
        self._readings: list[MetricSet] = []  # what the callbacks report
        no_exemplars = _NoExemplars()
        view = View(
            meter_name=SCOPE,
            aggregation_cardinality_limit=UNLIMITED,
            exemplar_reservoir_factory=lambda _: lambda **_: no_exemplars,
        )
        self._provider = MeterProvider(
            resource=resource, exemplar_filter=AlwaysOffExemplarFilter(), shutdown_on_exit=False, views=[view]
        )
        register_observables(self._provider, metrics, lambda metric, options: self._readings)

    def collect(self, metric_set: MetricSet, with_page: bool = True) -> Collection:
        """Collects the reading through a new reader, since a reader keeps every series it has ever seen."""
        reader = SharingReader()
        with self._attached(reader, [metric_set]):
            observed = reader.observe()
        now = observed[0].data.data_points[0].time_unix_nano if observed else time.time_ns()
        metrics = [_with_start_times(metric, metric_set, now) for metric in observed]
        collection = Collection(self.resource, [*metrics, *_histograms(metric_set, now)])
        if not (with_page and collection.metrics):
            return collection
        with self._attached(reader, []):  # rendering runs the callbacks again, and they must add nothing
            return replace(collection, page=reader.render(collection.as_metrics_data()))

    @contextlib.contextmanager
    def _attached(self, reader: SharingReader, readings: list[MetricSet]) -> Iterator[None]:
        """Lets the reader collect these readings. Afterwards the SDK frees what it kept for each series."""
        self._readings = readings
        self._provider.add_metric_reader(reader)
        try:
            yield
        finally:
            self._provider.remove_metric_reader(reader)
            self._readings = []


class _NoExemplars(ExemplarReservoir):
    """Keeps no exemplars. Even with exemplars off, the SDK would make a reservoir for each series."""

    def offer(self, *arguments: Any, **options: Any) -> None:
        pass

    def collect(self, point_attributes: Any) -> list[Exemplar]:
        return []


def _with_start_times(metric: sdk.Metric, metric_set: MetricSet, now: int) -> sdk.Metric:
    """Gives a counter the time since which it has counted. A new reader's own would look like a reset."""
    if not isinstance(metric.data, sdk.Sum):
        return metric
    stored = next((each for each in metric_set.stored if each.name == metric.name), None)

    def started(point: sdk.NumberDataPoint) -> int:
        if stored is None:
            return min(_PROCESS_STARTED, now)
        key = tuple(str((point.attributes or {})[name]) for name in stored.attributes)
        return min(int(metric_set.start_of(stored, key) * 1e9), now)  # the clock may have been set back

    return with_points(metric, [replace(p, start_time_unix_nano=started(p)) for p in metric.data.data_points])


def _histograms(metric_set: MetricSet, now: int) -> Iterator[sdk.Metric]:
    """Builds the histograms here, since a synchronous instrument's totals would be lost with its reader."""
    unknown: Any = None  # the SDK's type has no room for an unknown min and max, but OTLP does
    for metric, points in group_by(metric_set.histograms, lambda point: point.metric).items():
        data_points = [
            sdk.HistogramDataPoint(
                attributes=metric_set.attributes_of(metric, point.key),
                start_time_unix_nano=min(int(metric_set.start_of(metric, point.key) * 1e9), now),
                time_unix_nano=now,
                count=sum(point.counts),
                sum=point.sum,
                bucket_counts=point.counts,
                explicit_bounds=metric.bounds,
                min=unknown,
                max=unknown,
            )
            for point in points
        ]
        histogram = sdk.Histogram(data_points, sdk.AggregationTemporality.CUMULATIVE)
        yield sdk.Metric(metric.name, metric.description, metric.unit, histogram)
