"""The readings, or the events, that wait for one destination, oldest first, within a size limit.

With a state directory they wait on disk, and outlast a restart.
"""

import contextlib
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from otel_slurm.config import Config, Destination
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.state.requests import RequestStore
from otel_slurm.state.store import StateError
from otel_slurm.support.units import MIB

log = logging.getLogger(__name__)

_BYTES_PER_POINT = 25  # compressed, with room to spare
_KEPT_SECONDS = 2 * 3600
_LARGEST_DEFAULT = 1024 * MIB
_WARNING_PAUSE = 600

# Gets a cluster's name and one of its queued requests, and gives what the settings allow of it, if anything.
Screen = Callable[[str, bytes], bytes | None]


def queue_bytes(config: Config, destination: Destination, signal: Signal = METRICS) -> int:
    if signal is not METRICS:
        return int(config.events.queue_mib * MIB)
    if destination.queue_mib is not None:
        return int(destination.queue_mib * MIB)
    readings = math.ceil(_KEPT_SECONDS / config.interval) * len(config.clusters)
    return min(readings * config.max_series * _BYTES_PER_POINT, _LARGEST_DEFAULT)


@dataclass
class QueueEntry:
    """One reading, or one batch of events."""

    cluster: str
    requests: deque[bytes]  # those still to send
    size: int
    count: int  # of readings or events
    stored_id: int | None = None  # its row in the state file; `requests` is empty until it is taken
    rejected: int = 0  # of `count`
    is_settled: bool = False


class SendQueue:
    """The entries that wait for one destination.

    An entry that was taken counts against the size until it is settled, but is never dropped.
    """

    def __init__(
        self,
        name: str,
        max_bytes: int,
        store: RequestStore | None = None,
        signal: Signal = METRICS,
        screen: Screen | None = None,
    ) -> None:
        self._store = store
        self._name = name
        self._max_bytes = max_bytes
        self._signal = signal
        self._screen = screen
        self._changed = threading.Condition()
        self._waiting: deque[QueueEntry] = deque()
        self._bytes = 0
        self._counts: Counter[tuple[str, str]] = Counter()  # by cluster and field of DeliveryCounts
        self._closed = False
        self._next_warning = 0.0
        if store:
            for stored in store.unsent():
                count = 1  # also of a damaged batch, which is dropped when its turn comes
                if signal.count:
                    with contextlib.suppress(StateError):
                        count = signal.count(store.load(stored.id))
                self.append(QueueEntry(stored.cluster, deque(), stored.size, count, stored.id))

    def put(self, cluster: str, requests: Sequence[bytes]) -> None:
        try:
            entry = self.store(cluster, requests)
        except StateError:  # on a full disk it waits in memory
            entry = self.in_memory(cluster, requests)
        self.append(entry)

    def store(self, cluster: str, requests: Sequence[bytes]) -> QueueEntry:
        """Writes the requests in the caller's transaction, if there is one. `append` them after it."""
        entry = self.in_memory(cluster, requests)
        if self._store:
            entry.stored_id = self._store.add(cluster, requests)
            entry.requests.clear()
        return entry

    def in_memory(self, cluster: str, requests: Sequence[bytes]) -> QueueEntry:
        count = self._signal.count(requests) if self._signal.count else 1
        return QueueEntry(cluster, deque(requests), sum(map(len, requests)), count)

    def note_stored(self, entry: QueueEntry, copy: QueueEntry) -> None:
        """For an entry that was appended from memory, and of which `store` has made a copy since."""
        with self._changed:
            entry.stored_id = copy.stored_id
            if entry.is_settled and self._store and entry.stored_id:
                self._store.delete(entry.stored_id)

    def append(self, entry: QueueEntry) -> None:
        with self._changed:
            self._bytes += entry.size
            self._counts[entry.cluster, "backlog"] += entry.count
            if self._passes_screen(entry):  # its reading may have begun under older settings
                self._waiting.append(entry)
            self._drop_oldest()
            self._changed.notify()

    def take(self) -> QueueEntry | None:
        """Waits for the oldest entry. None once the queue is closed and empty."""
        with self._changed:
            while self._changed.wait_for(lambda: self._waiting or self._closed) and self._waiting:
                entry = self._waiting.popleft()
                try:
                    if self._store and entry.stored_id and not entry.requests:
                        entry.requests.extend(self._store.load(entry.stored_id))
                    if self._passes_screen(entry):  # it may have been under way during a reload
                        return entry
                except StateError as error:
                    log.error("%s: dropping %s from the queue: %s", self._name, self._signal.entry, error)
                    self._remove(entry, dropped=entry.count)
            return None

    def put_back(self, entry: QueueEntry) -> None:
        with self._changed:
            self._waiting.appendleft(entry)
            self._drop_oldest()

    def settle(self, entry: QueueEntry) -> None:
        with self._changed:
            self._remove(entry, sent=entry.count - entry.rejected, rejected=entry.rejected)
            self._next_warning = 0

    def screen_with(self, screen: Screen | None) -> None:
        """Applies new settings to all that waits, in the state file too."""
        with self._changed:
            self._screen = screen
            self._waiting = deque(filter(self._passes_screen, self._waiting))

    def resize(self, max_bytes: int) -> None:
        with self._changed:
            self._max_bytes = max_bytes
            self._drop_oldest()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def reopen(self) -> None:
        with self._changed:
            self._closed = False

    def counts(self, cluster: str) -> DeliveryCounts:
        with self._changed:
            return DeliveryCounts(*(self._counts[cluster, field] for field in DeliveryCounts._fields))

    def backlog(self) -> int:
        with self._changed:
            return self.totals().backlog

    def totals(self) -> DeliveryCounts:
        """The counts of all clusters. It takes no lock, since the lock's holder may wait for the disk."""
        totals: Counter[str] = Counter()
        for (_, field), count in dict(self._counts).items():
            totals[field] += count
        return DeliveryCounts(**totals)

    def _passes_screen(self, entry: QueueEntry) -> bool:
        """Cuts the entry down to what the screen allows. If that is nothing, the entry is removed."""
        if not self._screen:
            return True
        requests = list(entry.requests)
        if not requests and self._store and entry.stored_id:
            try:
                requests = self._store.load(entry.stored_id)
            except StateError:
                return True  # it is tried again when it is taken
        allowed = [kept for request in requests if (kept := self._screen(entry.cluster, request))]
        if not allowed:
            self._remove(entry)
        elif allowed != requests:
            self._replace_requests(entry, allowed)
        return bool(allowed)

    def _replace_requests(self, entry: QueueEntry, requests: Sequence[bytes]) -> None:
        new = self.in_memory(entry.cluster, requests)
        self._bytes += new.size - entry.size
        self._counts[entry.cluster, "backlog"] += new.count - entry.count
        entry.requests, entry.size, entry.count = new.requests, new.size, new.count
        if self._store and entry.stored_id:
            with contextlib.suppress(StateError):  # on a full disk, the next start screens the row again
                self._store.replace(entry.stored_id, requests)

    def _drop_oldest(self) -> None:
        while self._bytes > self._max_bytes and len(self._waiting) > 1:
            oldest = self._waiting.popleft()
            self._remove(oldest, dropped=oldest.count)
            if time.monotonic() >= self._next_warning:
                self._next_warning = time.monotonic() + _WARNING_PAUSE
                log.warning(
                    "%s: the queue is full and drops its oldest, %d %s so far; see %s",
                    self._name,
                    self.totals().dropped,
                    self._signal.counted,
                    self._signal.size_setting,
                )

    def _remove(self, entry: QueueEntry, **outcomes: int) -> None:
        if self._store and entry.stored_id:
            self._store.delete(entry.stored_id)
        entry.is_settled = True
        self._bytes -= entry.size
        self._counts[entry.cluster, "backlog"] -= entry.count
        for outcome, count in outcomes.items():
            self._counts[entry.cluster, outcome] += count
