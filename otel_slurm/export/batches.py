"""Encodes a reading into OTLP requests, compressed, as they wait in a queue."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics.export import Metric, MetricsData

from otel_slurm.export.pipeline import metrics_data

_LARGEST_REQUEST = 4 * 1024 * 1024 - 1024  # a gRPC receiver's default limit, which applies after unpacking


def encode_batches(data: MetricsData, batch_size: int) -> list[bytes]:
    batches = []
    for resource in data.resource_metrics:
        for metrics in _split([m for scope in resource.scope_metrics for m in scope.metrics], batch_size):
            batch = metrics_data(resource.resource, metrics)
            request = encode_metrics(batch).SerializeToString()
            if len(request) > _LARGEST_REQUEST and batch_size > 1:
                batches += encode_batches(batch, batch_size // 2)
            else:
                batches.append(gzip.compress(request, 4))
    return batches


def _split(metrics: list[Metric], batch_size: int) -> Iterator[list[Metric]]:
    batch: list[Metric] = []
    room = batch_size
    for metric in metrics:
        points: Any = metric.data.data_points
        while points:
            part, points = points[:room], points[room:]
            batch.append(replace(metric, data=replace(metric.data, data_points=part)))
            room -= len(part)
            if not room:
                yield batch
                batch, room = [], batch_size
    if batch:
        yield batch
