"""The logs signal: takes a batch of events through a LoggerProvider and the official encoder.

That costs ten times as much as finding the events. So they wait in the queue in their own compact form,
and the destination's thread encodes each batch when its turn comes.
"""

import gzip
import threading
from typing import Any

from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.logs import SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import (
    LoggerProvider,
    LogRecordLimits,
    LogRecordProcessor,
    ReadableLogRecord,
    ReadWriteLogRecord,
)

from otel_slurm.events.records import EventBatch, count_events, unpack
from otel_slurm.export.instruments import SCOPE
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.resource import agent_resource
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
        self.records: list[ReadableLogRecord] = []

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        assert log_record.resource
        self.records.append(
            ReadableLogRecord(log_record.log_record, log_record.resource, log_record.instrumentation_scope)
        )

    def shutdown(self, timeout_millis: float = 0, **options: Any) -> None:
        pass

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True


class _Encoder(threading.local):
    """Each thread keeps its providers, because the SDK registers every new one with os.fork for good."""

    def __init__(self) -> None:
        self._keeper = _Keeper()
        self._providers: dict[str | None, LoggerProvider] = {}

    def encode(self, batch: EventBatch) -> bytes:
        logger = self._provider(batch.one_of_several).get_logger(SCOPE, __version__)
        try:
            for event in batch.events:
                logger.emit(
                    event_name=event.name,
                    timestamp=event.time * _NANOSECONDS,
                    observed_timestamp=int(batch.observed * _NANOSECONDS),
                    severity_text=event.severity,
                    severity_number=SeverityNumber[event.severity],
                    body=event.body,
                    attributes={"event": event.name, "event_id": event.id, **event.attributes},
                )
            return gzip.compress(encode_logs(self._keeper.records).SerializeToString(), 3)
        finally:
            self._keeper.records.clear()

    def _provider(self, one_of_several: str | None) -> LoggerProvider:
        if one_of_several not in self._providers:
            resource = agent_resource(one_of_several)
            provider = LoggerProvider(resource, shutdown_on_exit=False, log_record_limits=_NO_LIMITS)
            provider.add_log_record_processor(self._keeper)
            self._providers[one_of_several] = provider
        return self._providers[one_of_several]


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
