"""The metrics signal: encodes a collection into gzipped OTLP requests."""

import gzip
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK,
    NumberDataPoint,
)
from opentelemetry.sdk.metrics.export import Histogram, Metric

from otel_slurm.export.collection import Collection, with_points
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.otlp.staleness import StaleMarkers, is_marker

METRICS = Signal(
    name="metrics",
    items="points",
    http_path=lambda destination: destination.metrics_path,
    grpc_method="/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    response_type=ExportMetricsServiceResponse,
    rejected_field="rejected_data_points",
)

_LARGEST_REQUEST = 4 * 1024 * 1024 - 1024  # a gRPC receiver's default limit, which applies after unpacking


class MetricsEncoder:
    """Encodes one cluster's readings, in their order."""

    def __init__(self) -> None:
        self._markers = StaleMarkers()

    def encode(self, collection: Collection, batch_sizes: Set[int]) -> dict[int, list[bytes]]:
        """The requests, for each batch size that a destination has. An empty collection ends every series."""
        if not batch_sizes:
            return {}
        collection = self._markers.add_to(collection)
        return {size: encode_batches(collection, size) for size in batch_sizes}


def encode_batches(collection: Collection, batch_size: int) -> list[bytes]:
    batches = []
    for metrics in _split(collection.metrics, batch_size):
        batch = Collection(collection.resource, metrics)
        request = _encode(batch)
        if len(request) > _LARGEST_REQUEST and batch_size > 1:
            batches += encode_batches(batch, batch_size // 2)
        else:
            batches.append(gzip.compress(request, 3))
    return batches


def _split(metrics: Sequence[Metric], batch_size: int) -> Iterator[list[Metric]]:
    batch: list[Metric] = []
    room = batch_size
    for metric in metrics:
        points = metric.data.data_points
        while points:
            part, points = points[:room], points[room:]
            batch.append(with_points(metric, part))
            room -= len(part)
            if not room:
                yield batch
                batch, room = [], batch_size
    if batch:
        yield batch


def _encode(batch: Collection) -> bytes:
    """The same bytes as the official encoder gives, in less time.

    That encoder takes 25 µs a point. So it gets each metric with its first point only, which settles the
    names, units and types, and the other points are added to its result here.
    """
    firsts = [_with_first_point_only(metric) for metric in batch.metrics]
    request = encode_metrics(Collection(batch.resource, firsts).as_metrics_data())
    encoded_metrics = request.resource_metrics[0].scope_metrics[0].metrics
    for metric, encoded in zip(batch.metrics, encoded_metrics, strict=True):
        points = metric.data.data_points
        if isinstance(metric.data, Histogram):
            _flag_markers(encoded.histogram.data_points, points)
        else:
            data = encoded.gauge if encoded.HasField("gauge") else encoded.sum
            _add_points(data.data_points, points[1:])
            _flag_markers(data.data_points, points)
    return request.SerializeToString()


def _with_first_point_only(metric: Metric) -> Metric:
    """Histograms are few, and stay whole."""
    return metric if isinstance(metric.data, Histogram) else with_points(metric, metric.data.data_points[:1])


def _add_points(encoded: Any, points: Sequence[Any]) -> None:
    for point in points:
        new = encoded.add()
        times = _times(point.start_time_unix_nano, point.time_unix_nano)
        new.MergeFromString(times + b"".join(map(_attribute, point.attributes.items())))
        if isinstance(point.value, int):
            new.as_int = point.value
        else:
            new.as_double = point.value


def _flag_markers(encoded: Any, points: Sequence[Any]) -> None:
    """A metric's markers follow its other points."""
    for index in reversed(range(len(points))):
        if not is_marker(points[index]):
            return
        encoded[index].flags = DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK


@lru_cache(maxsize=8)
def _times(start: int | None, now: int) -> bytes:
    """A point with just these times."""
    return NumberDataPoint(start_time_unix_nano=start or 0, time_unix_nano=now).SerializeToString()


@lru_cache(maxsize=1024)
def _attribute(pair: tuple[str, str]) -> bytes:
    """A point with just this attribute. In protobuf, joining such encodings joins their attributes."""
    attribute = KeyValue(key=pair[0], value=AnyValue(string_value=pair[1]))
    return NumberDataPoint(attributes=[attribute]).SerializeToString()
