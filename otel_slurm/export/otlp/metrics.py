"""The metrics signal: encodes a collection into gzipped OTLP requests."""

import gzip
from collections.abc import Iterator, Sequence, Set

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.metrics.v1.metrics_pb2 import DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
from opentelemetry.sdk.metrics.export import Metric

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
    """Has the official encoder write the request, and sets the flag that it lacks on staleness markers."""
    request = encode_metrics(batch.as_metrics_data())
    encoded_metrics = request.resource_metrics[0].scope_metrics[0].metrics
    for metric, encoded in zip(batch.metrics, encoded_metrics, strict=True):
        encoded_points = getattr(encoded, str(encoded.WhichOneof("data"))).data_points
        for index, point in enumerate(metric.data.data_points):
            if is_marker(point):
                encoded_points[index].flags = DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
    return request.SerializeToString()
