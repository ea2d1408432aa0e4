"""What the HTTP and gRPC senders share: the outcomes that a request can have.

The SDK's exporters are not used for sending: they report a redirect or a partial success as success,
hide the server's reason, and give the environment's headers to every destination.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.text import one_line
from otel_slurm.support.units import MIB

WRONG_CREDENTIALS = "the token or password is wrong, expired or may not write"
LONGEST_ANSWER = 4 * MIB  # as gRPC's own limit

# Mimir's errors carry such an id. It may give one as a warning, with a count of 0, for data that it refused.
_MIMIR_ERROR = "err-mimir-"


@dataclass(frozen=True)
class Accepted:
    warning: str = ""


@dataclass(frozen=True)
class Rejected:
    """The fault is in this request's data. It is not sent again, and the next one may fare better."""

    reason: str
    items: int | None = None  # how many, if the others were accepted


@dataclass(frozen=True)
class DestinationFault:
    """The request is lost, as would be any other: the token or the URL is wrong, or the server is broken."""

    reason: str
    status: str = ""  # HTTP's or gRPC's, if the answer was an error


@dataclass(frozen=True)
class Retryable:
    """The destination is unreachable or busy."""

    reason: str
    retry_after: float | None = None


Failure = Rejected | DestinationFault | Retryable
Outcome = Accepted | Failure


class Sender(Protocol):
    def send(self, gzipped: bytes) -> Outcome: ...

    def close(self) -> None: ...


def remedy_for(failure: Failure, signal: Signal) -> str:
    if isinstance(failure, Retryable):
        return (
            "start the receiver; check the endpoint, its port (usually 4318 for HTTP, 4317 for gRPC) and TLS"
        )
    if isinstance(failure, Rejected):
        return "the receiver objects to the data: check its limits, and this host's clock"
    if signal.name == "logs":
        return "check that the receiver takes logs at logs_path, and that the credentials may write them"
    return "check the credentials and the endpoint against the receiver's own settings"


def read_response(body: bytes, signal: Signal) -> Outcome:
    try:
        return outcome_of(signal.response_type.FromString(body), signal)
    except DecodeError:
        return not_otlp(body)


def outcome_of(response: Any, signal: Signal) -> Outcome:
    message = one_line(response.partial_success.error_message)
    if rejected := getattr(response.partial_success, signal.rejected_field):
        return Rejected(f"{rejected} {signal.items} were rejected: {message or 'no reason given'}", rejected)
    if _MIMIR_ERROR in response.partial_success.error_message:
        return Rejected(f"some {signal.items} were rejected: {message}")
    return Accepted(message)


def not_otlp(body: bytes) -> DestinationFault:
    return DestinationFault(f"the answer is not OTLP; check the endpoint: {one_line(body, 100)}")
