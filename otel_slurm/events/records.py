"""Events, and the compact batches in which they wait to be sent.

Both records are part of the state file's format: a new field needs a default.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

Severity = Literal["INFO", "WARN", "ERROR"]

_COUNT = struct.Struct(">I")
_LARGEST_BATCH = 1024 * 1024  # unpacked; as OTLP it then stays well below a receiver's 4 MiB


class Event(Struct, frozen=True, gc=False):
    name: str
    id: str
    time: int  # when it happened
    severity: Severity
    body: str
    attributes: dict[str, str | int]
    account: str | None = None  # of a job; it is not sent, but tells whether later settings exclude the job


class EventBatch(Struct, frozen=True):
    """The events that are sent in one request."""

    events: list[Event]
    observed: float  # the time of the reading that gave them
    one_of_several: str | None  # the cluster's name, if the agent reads others too
    service: str = "otel-slurm"


def pack(
    events: Iterable[Event],
    most: int,
    observed: float,
    one_of_several: str | None,
    service: str = "otel-slurm",
) -> Iterator[bytes]:
    """Packs the events into batches of up to `most`. Only one batch is unpacked in memory at a time."""
    encode = msgspec.msgpack.Encoder().encode

    def packed(batch: list[Event]) -> bytes:
        return pack_batch(EventBatch(batch, observed, one_of_several, service))

    batch: list[Event] = []
    size = 0
    for event in events:
        batch.append(event)
        size += len(encode(event))
        if len(batch) >= most or size >= _LARGEST_BATCH:
            yield packed(batch)
            batch, size = [], 0
    if batch:
        yield packed(batch)


def pack_batch(batch: EventBatch) -> bytes:
    return _COUNT.pack(len(batch.events)) + zlib.compress(msgspec.msgpack.encode(batch), 3)


def unpack(packed: bytes) -> EventBatch:
    return msgspec.msgpack.decode(zlib.decompress(packed[_COUNT.size :]), type=EventBatch)


def count_events(batches: Sequence[bytes]) -> int:
    return sum(_COUNT.unpack_from(batch)[0] for batch in batches)
