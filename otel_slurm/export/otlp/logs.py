"""The logs signal: takes a batch of events through a LoggerProvider and the official encoder.

That costs ten times as much as finding the events. So they wait in the queue in their own compact form,
and the destination's thread encodes each batch when its turn comes.
"""

import gzip
import threading
import time
from typing import Any

from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.logs import SeverityNumber
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import (
    LoggerProvider,
    LogRecordLimits,
    LogRecordProcessor,
    ReadableLogRecord,
    ReadWriteLogRecord,
)
from opentelemetry.sdk.resources import Resource

from otel_slurm.events.lateness import late_stream, with_acceptable_time
from otel_slurm.events.records import Event, EventBatch, count_events, unpack
from otel_slurm.export.instruments import SCOPE
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.resource import agent_resource
from otel_slurm.support.grouping import group_by
from otel_slurm.version import __version__

_NANOSECONDS = 10**9
# Given outright, or variables that are meant for other programs could cut an event_id short.
_NO_LIMITS = LogRecordLimits(
    max_attributes=10**6,
    max_attribute_length=LogRecordLimits.UNSET,
    max_log_record_attributes=LogRecordLimits.UNSET,
    max_log_record_attribute_length=LogRecordLimits.UNSET,
)


class _Keeper(LogRecordProcessor):
    """The SDK's batch processor would drop what exceeds its own queue."""

    def __init__(self) -> None:
        self.records: list[ReadWriteLogRecord] = []

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        self.records.append(log_record)

    def shutdown(self, timeout_millis: float = 0, **options: Any) -> None:
        pass

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True


class _Encoder(threading.local):
    """Each thread keeps one provider, because the SDK registers every new one with os.fork for good."""

    def __init__(self) -> None:
        self._keeper = _Keeper()
        self._provider = LoggerProvider(
            Resource.get_empty(),
            shutdown_on_exit=False,
            log_record_limits=_NO_LIMITS,
            meter_provider=NoOpMeterProvider(),
        )
        self._provider.add_log_record_processor(self._keeper)
        self._logger = self._provider.get_logger(SCOPE, __version__)

    def encode(self, batch: EventBatch) -> bytes:
        now = max(batch.observed, time.time())  # the batch may have waited long in the queue
        events = (with_acceptable_time(event, batch.observed) for event in batch.events)
        records: list[ReadableLogRecord] = []
        for stream, of_stream in group_by(events, lambda event: late_stream(event, now)).items():
            resource = _resource(batch, stream)
            records += (self._record(event, batch.observed, resource) for event in of_stream)
        return gzip.compress(encode_logs(records).SerializeToString(), 3)

    def _record(self, event: Event, observed: float, resource: Resource) -> ReadableLogRecord:
        self._logger.emit(
            event_name=event.name,
            timestamp=event.time * _NANOSECONDS,
            observed_timestamp=int(observed * _NANOSECONDS),
            severity_text=event.severity,
            severity_number=SeverityNumber[event.severity],
            body=event.body,
            attributes={"event": event.name, "event_id": event.id, **event.attributes},
        )
        emitted = self._keeper.records.pop()
        return ReadableLogRecord(emitted.log_record, resource, emitted.instrumentation_scope)


def _resource(batch: EventBatch, late_stream: str | None) -> Resource:
    """Makes the resource of a batch of events.

    The instance id is one of the few attributes by which Loki tells streams apart.
    """
    resource = agent_resource(batch.one_of_several, batch.service)
    if not late_stream:
        return resource
    instance = f"{resource.attributes['service.instance.id']!s}/{late_stream}"
    return resource.merge(Resource({"service.instance.id": instance}))


_encoder = _Encoder()


def encode_events(batch: EventBatch) -> bytes:
    """One gzipped request."""
    return _encoder.encode(batch)


LOGS = Signal(
    name="logs",
    items="events",
    http_path=lambda destination: destination.logs_path,
    grpc_method="/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    response_type=ExportLogsServiceResponse,
    rejected_field="rejected_log_records",
    entry="some events",
    counted="events",
    count=count_events,
    to_request=lambda packed: encode_events(unpack(packed)),
    size_setting="events.queue_mib",
)
