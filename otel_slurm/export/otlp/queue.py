"""The readings that wait for one destination, oldest first, within a size limit."""

import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from otel_slurm.config import Config, Destination
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.support.units import MIB

log = logging.getLogger(__name__)

_BYTES_PER_POINT = 25  # compressed, with room to spare
_KEPT_SECONDS = 2 * 3600
_LARGEST_DEFAULT = 1024 * MIB


def queue_bytes(config: Config, destination: Destination) -> int:
    if destination.queue_mib is not None:
        return int(destination.queue_mib * MIB)
    readings = math.ceil(_KEPT_SECONDS / config.interval) * len(config.clusters)
    return min(readings * config.max_series * _BYTES_PER_POINT, _LARGEST_DEFAULT)


@dataclass
class QueuedReading:
    cluster: int  # its position in the settings
    requests: deque[bytes]  # gzipped; those still to send
    size: int
    rejection: str | None = None  # why the destination rejected one of its requests


class SendQueue:
    """A reading that was taken counts against the size until it is settled, but is never dropped."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self._name = name
        self._max_bytes = max_bytes
        self._changed = threading.Condition()
        self._waiting: deque[QueuedReading] = deque()
        self._bytes = 0
        self._counts: Counter[tuple[int, str]] = Counter()  # by cluster and field of DeliveryCounts
        self._closed = False
        self._warned_of_dropping = False

    def put(self, cluster: int, requests: Sequence[bytes]) -> None:
        reading = QueuedReading(cluster, deque(requests), sum(map(len, requests)))
        with self._changed:
            self._waiting.append(reading)
            self._bytes += reading.size
            self._counts[cluster, "backlog"] += 1
            self._drop_oldest()
            self._changed.notify()

    def take(self) -> QueuedReading | None:
        """Waits for the oldest reading. None once the queue is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return self._waiting.popleft() if self._waiting else None

    def put_back(self, reading: QueuedReading) -> None:
        with self._changed:
            self._waiting.appendleft(reading)
            self._drop_oldest()

    def settle(self, reading: QueuedReading) -> None:
        with self._changed:
            self._remove(reading, "rejected" if reading.rejection else "sent")
            self._warned_of_dropping = False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def counts(self, cluster: int) -> DeliveryCounts:
        with self._changed:
            return DeliveryCounts(*(self._counts[cluster, field] for field in DeliveryCounts._fields))

    def backlog(self) -> int:
        with self._changed:
            return sum(count for (_, field), count in self._counts.items() if field == "backlog")

    def _drop_oldest(self) -> None:
        while self._bytes > self._max_bytes and len(self._waiting) > 1:
            self._remove(self._waiting.popleft(), "dropped")
            if not self._warned_of_dropping:
                log.warning("%s: the queue is full and drops its oldest; see queue_mib", self._name)
            self._warned_of_dropping = True

    def _remove(self, reading: QueuedReading, outcome: Literal["sent", "rejected", "dropped"]) -> None:
        self._bytes -= reading.size
        self._counts[reading.cluster, "backlog"] -= 1
        self._counts[reading.cluster, outcome] += 1
