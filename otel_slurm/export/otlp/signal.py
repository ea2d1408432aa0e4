"""What differs between OTLP's signals. The queue, the retries and the senders know only this."""

from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import Message

from otel_slurm.config import Destination


@dataclass(frozen=True)
class Signal:
    name: str  # as in a URL: metrics, logs
    items: str  # what a request holds, for messages
    http_path: Callable[[Destination], str]
    grpc_method: str
    response_type: type[Message]
    rejected_field: str  # the count in the response's partial_success
