"""The readings that wait for one destination, oldest first, within a size limit.

With a state directory their requests wait on disk, and outlast a restart.
"""

import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from otel_slurm.config import Config, Destination
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.state.file import StateError
from otel_slurm.state.requests import RequestStore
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
    cluster: str
    requests: deque[bytes]  # gzipped; those still to send
    size: int
    stored_id: int | None = None  # its row in the state file; `requests` is empty until it is taken
    rejection: str | None = None  # why the destination rejected one of its requests


def in_memory(cluster: str, requests: Sequence[bytes]) -> QueuedReading:
    return QueuedReading(cluster, deque(requests), sum(map(len, requests)))


class SendQueue:
    """A reading that was taken counts against the size until it is settled, but is never dropped."""

    def __init__(self, name: str, max_bytes: int, store: RequestStore | None = None) -> None:
        self._store = store
        self._name = name
        self._max_bytes = max_bytes
        self._changed = threading.Condition()
        self._waiting: deque[QueuedReading] = deque()
        self._bytes = 0
        self._counts: Counter[tuple[str, str]] = Counter()  # by cluster and field of DeliveryCounts
        self._closed = False
        self._warned_of_dropping = False
        for stored in store.unsent() if store else ():
            self.append(QueuedReading(stored.cluster, deque(), stored.size, stored.id))

    def put(self, cluster: str, requests: Sequence[bytes]) -> None:
        try:
            reading = self.store(cluster, requests)
        except StateError:  # on a full disk it waits in memory
            reading = in_memory(cluster, requests)
        self.append(reading)

    def store(self, cluster: str, requests: Sequence[bytes]) -> QueuedReading:
        """Writes the requests in the caller's transaction, if there is one. `append` them after it."""
        if not self._store:
            return in_memory(cluster, requests)
        return QueuedReading(cluster, deque(), sum(map(len, requests)), self._store.add(cluster, requests))

    def append(self, reading: QueuedReading) -> None:
        with self._changed:
            self._waiting.append(reading)
            self._bytes += reading.size
            self._counts[reading.cluster, "backlog"] += 1
            self._drop_oldest()
            self._changed.notify()

    def take(self) -> QueuedReading | None:
        """Waits for the oldest reading. None once the queue is closed and empty."""
        with self._changed:
            while self._changed.wait_for(lambda: self._waiting or self._closed) and self._waiting:
                reading = self._waiting.popleft()
                try:
                    if self._store and reading.stored_id and not reading.requests:
                        reading.requests.extend(self._store.load(reading.stored_id))
                    return reading
                except StateError as error:
                    log.error("%s: dropping a queued reading: %s", self._name, error)
                    self._remove(reading, "dropped")
            return None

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

    def counts(self, cluster: str) -> DeliveryCounts:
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
        if self._store and reading.stored_id:
            self._store.delete(reading.stored_id)
        self._bytes -= reading.size
        self._counts[reading.cluster, "backlog"] -= 1
        self._counts[reading.cluster, outcome] += 1
