"""Takes one cluster's readings through a MeterProvider, once each, for OTLP and the page alike."""

import time
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    Exemplar,
    ExemplarReservoir,
    MeterProvider,
    ObservableCounter,
    ObservableGauge,
)
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource

from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.spec import MetricSpec
from otel_slurm.export.collection import Collection, with_points
from otel_slurm.export.instruments import SCOPE, UNLIMITED, register_observables
from otel_slurm.support.grouping import group_by
from otel_slurm.support.private_api import OnDemandReader

# An SDK reader keeps every series it has ever seen, so it is replaced when it holds this share more than
# are in use. Not sooner, because a new reader's first collection costs twice as much.
_DEAD_SERIES_SHARE = 0.1
_PROCESS_STARTED = time.time_ns()  # not the bridge's start, since a reload replaces the bridge
_COLLECTION_TIMEOUT_MS = 3_600_000  # the callbacks do no I/O


def _new_reader() -> OnDemandReader:
    return OnDemandReader(cardinality_limits={ObservableGauge: UNLIMITED, ObservableCounter: UNLIMITED})


class _NoExemplars(ExemplarReservoir):
    """Even with exemplars off, the SDK would give each series a reservoir, and ask it at each collection."""

    _NONE: ClassVar[list[Exemplar]] = []  # shared by all points

    def offer(self, *arguments: Any, **options: Any) -> None:
        pass

    def collect(self, point_attributes: Any) -> list[Exemplar]:
        return self._NONE


_NO_EXEMPLARS = _NoExemplars()


def _no_exemplars(*arguments: Any, **options: Any) -> ExemplarReservoir:
    return _NO_EXEMPLARS


class SdkBridge:
    def __init__(self, metrics: Iterable[MetricSpec], resource: Resource) -> None:
        self.resource = resource
        self._readings: list[MetricSet] = []
        self._provider = MeterProvider(
            resource=resource,
            exemplar_filter=AlwaysOffExemplarFilter(),
            shutdown_on_exit=False,
            views=[View(meter_name=SCOPE, exemplar_reservoir_factory=lambda _: _no_exemplars)],
        )
        register_observables(self._provider, metrics, lambda metric, options: self._readings)
        self._reader = _new_reader()
        self._provider.add_metric_reader(self._reader)
        # Hashes of the series that the reader holds, by cluster and metric. Sets would be ten times as large.
        self._known: dict[tuple[str, MetricSpec], array[int]] = {}

    def collect(self, reading: MetricSet) -> Collection:
        self._renew_reader_if_stale(reading)
        self._readings = [reading]
        try:
            metrics = [self._from_start(metric, reading) for metric in self._observed()]
        finally:
            self._readings = []
        return Collection(self.resource, [*metrics, *self._histograms(reading)])

    def _observed(self) -> Iterator[sdk.Metric]:
        """Runs the callbacks. The SDK's metrics about itself, in another scope, are left out."""
        if data := self._reader.take(_COLLECTION_TIMEOUT_MS):
            for scope in data.resource_metrics[0].scope_metrics:
                if scope.scope.name == SCOPE:
                    yield from scope.metrics

    def _renew_reader_if_stale(self, reading: MetricSet) -> None:
        live = {
            (reading.cluster, metric): array("q", map(hash, series))
            for metric, series in reading.series.items()
        }
        for metric, hashes in live.items():
            self._known[metric] = array("q", {*self._known.get(metric, ()), *hashes})
        if sum(map(len, self._known.values())) > sum(map(len, live.values())) * (1 + _DEAD_SERIES_SHARE):
            self._provider.remove_metric_reader(self._reader)
            self._reader = _new_reader()
            self._provider.add_metric_reader(self._reader)
            self._known = live

    def _from_start(self, metric: sdk.Metric, reading: MetricSet) -> sdk.Metric:
        """A new reader would move a counter's start time, which a backend takes for a reset."""
        if not isinstance(metric.data, sdk.Sum):
            return metric
        is_stored = any(stored.name == metric.name for stored in reading.stored)
        started = int(reading.stored_since * 1e9) if is_stored else _PROCESS_STARTED
        points = [replace(point, start_time_unix_nano=started) for point in metric.data.data_points]
        return with_points(metric, points)

    def _histograms(self, reading: MetricSet) -> Iterable[sdk.Metric]:
        """Built here, because a synchronous instrument's totals would be lost with its reader."""
        now = time.time_ns()
        unknown: Any = None  # the SDK's type has no room for an unknown min and max, but OTLP does
        for metric, points in group_by(reading.histograms, lambda point: point.metric).items():
            data_points = [
                sdk.HistogramDataPoint(
                    attributes=reading.attributes_of(metric, point.key),
                    start_time_unix_nano=int(reading.stored_since * 1e9),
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
