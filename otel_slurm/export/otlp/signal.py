"""What differs between OTLP's signals. The queue, the retries and the senders know only this."""

from collections.abc import Callable, Sequence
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

    # What waits in the queue. The defaults are for readings, which wait as finished requests.
    entry: str = "a reading"  # for messages
    counted: str = "readings"  # what the queue counts
    count: Callable[[Sequence[bytes]], int] | None = None  # how many of those an entry holds; None is one
    to_request: Callable[[bytes], bytes] = bytes
    size_setting: str = "queue_mib"
