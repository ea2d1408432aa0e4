"""Takes one cluster's readings through a MeterProvider, once each, for OTLP and the page alike."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from otel_slurm.export.collection import Collection
from otel_slurm.export.instruments import SCOPE, UNLIMITED, register_observables
from otel_slurm.support.grouping import group_by
from otel_slurm.support.private_api import OnDemandReader

# An SDK reader keeps every series it has ever seen. So the metrics are dealt out to this many readers, and
# each reading replaces one. Replacing all at once would briefly hold every series twice, and take longer.
_READERS = 8
_PROCESS_STARTED = time.time_ns()  # not the bridge's start, since a reload replaces the bridge
_COLLECTION_TIMEOUT_MS = 3_600_000  # the callbacks do no I/O

_Readings = Mapping[MetricSpec, Iterable[MetricSet]]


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


def _set_times(metric: sdk.Metric, reading: MetricSet, now: int) -> None:
    """In place, though points are frozen: these are new, and copying them all would be slow."""
    # Each reader has a time of its own, and a query between two of them would mix two readings.
    for point in metric.data.data_points:
        object.__setattr__(point, "time_unix_nano", now)
    if isinstance(metric.data, sdk.Sum):
        # A new reader would move a counter's start time, which a backend takes for a reset.
        is_stored = any(stored.name == metric.name for stored in reading.stored)
        started = int(reading.stored_since * 1e9) if is_stored else _PROCESS_STARTED
        for point in metric.data.data_points:
            object.__setattr__(point, "start_time_unix_nano", started)


class SdkBridge:
    def __init__(self, metrics: Sequence[MetricSpec], resource: Resource) -> None:
        self.resource = resource
        self._names = [metric.name for metric in metrics]
        self._readings: _Readings = {}  # for the reader that is collecting
        self._provider = MeterProvider(
            resource=resource,
            exemplar_filter=AlwaysOffExemplarFilter(),
            shutdown_on_exit=False,
            views=[View(meter_name=SCOPE, exemplar_reservoir_factory=lambda _: _no_exemplars)],
        )
        register_observables(self._provider, metrics, lambda metric, options: self._readings.get(metric, ()))
        self._readers = deque((self._new_reader(), metrics[first::_READERS]) for first in range(_READERS))

    def collect(self, reading: MetricSet) -> Collection:
        self._replace_oldest_reader()
        now = time.time_ns()
        observed = {
            metric.name: metric
            for reader, its_metrics in self._readers
            for metric in self._observed(reader, its_metrics, reading)
        }
        in_order = [observed[name] for name in self._names if name in observed]
        for metric in in_order:
            _set_times(metric, reading, now)
        return Collection(self.resource, [*in_order, *self._histograms(reading, now)])

    def _new_reader(self) -> OnDemandReader:
        reader = OnDemandReader(cardinality_limits={ObservableGauge: UNLIMITED, ObservableCounter: UNLIMITED})
        self._provider.add_metric_reader(reader)
        return reader

    def _replace_oldest_reader(self) -> None:
        reader, its_metrics = self._readers.popleft()
        self._provider.remove_metric_reader(reader)
        self._readers.append((self._new_reader(), its_metrics))

    def _observed(
        self, reader: OnDemandReader, metrics: Iterable[MetricSpec], reading: MetricSet
    ) -> Iterator[sdk.Metric]:
        """The reader runs every callback, but only those of `metrics` get the reading.

        The SDK's metrics about itself, in another scope, are left out.
        """
        self._readings = dict.fromkeys(metrics, (reading,))
        try:
            data = reader.take(_COLLECTION_TIMEOUT_MS)
        finally:
            self._readings = {}
        for scope in data.resource_metrics[0].scope_metrics if data else ():
            if scope.scope.name == SCOPE:
                yield from scope.metrics

    def _histograms(self, reading: MetricSet, now: int) -> Iterable[sdk.Metric]:
        """Built here, because a synchronous instrument's totals would be lost with its reader."""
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
