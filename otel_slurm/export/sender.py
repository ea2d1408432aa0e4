"""What became of one OTLP request.

The SDK's exporters are not used for sending: they report a redirect or a partial success as success,
hide the server's reason, and give the environment's headers to every destination.
"""

from dataclasses import dataclass
from typing import Protocol

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from otel_slurm.config import Destination
from otel_slurm.config.environment import headers_in
from otel_slurm.credentials import header_value
from otel_slurm.export.authorization import authorization
from otel_slurm.text import one_line

WRONG_CREDENTIALS = "the token or password is wrong, expired or may not write metrics"


@dataclass(frozen=True)
class Accepted:
    warning: str = ""


@dataclass(frozen=True)
class Refused:
    """Sending it again would not help."""

    reason: str


@dataclass(frozen=True)
class Away:
    reason: str
    retry_after: float | None = None


Outcome = Accepted | Refused | Away


class Sender(Protocol):
    def send(self, gzipped: bytes) -> Outcome: ...


def request_headers(destination: Destination) -> dict[str, str]:
    headers = {
        name.lower(): header_value(name, value, "a header") for name, value in destination.headers.items()
    }
    headers |= headers_in(destination.headers_env) if destination.headers_env else {}
    credentials = authorization(destination)
    return headers | ({"authorization": credentials} if credentials else {})


def read_response(body: bytes) -> Outcome:
    try:
        partial = ExportMetricsServiceResponse.FromString(body).partial_success
    except DecodeError:
        return not_otlp(body)
    return partial_outcome(partial.rejected_data_points, partial.error_message)


def partial_outcome(rejected_points: int, message: str) -> Outcome:
    if rejected_points:
        return Refused(f"{rejected_points} points were rejected: {one_line(message) or 'no reason given'}")
    return Accepted(one_line(message))


def not_otlp(body: bytes) -> Refused:
    return Refused(f"the answer is not OTLP; check the endpoint: {one_line(body, 100)}")
