"""One destination's queue. Readings leave in order, and wait here while it is away."""

import logging
import math
import random
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from otel_slurm.config import Config, Destination
from otel_slurm.export.destination import attempt
from otel_slurm.export.sender import Accepted, Away, Refused, Sender
from otel_slurm.metrics.view import DeliveryCounts
from otel_slurm.text import gist

log = logging.getLogger(__name__)

_MIB = 1024 * 1024
_BYTES_PER_POINT = 25  # compressed, with room to spare
_KEPT_SECONDS = 2 * 3600
_LARGEST_DEFAULT = 1024 * _MIB
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 3600


def queue_bytes(config: Config, destination: Destination) -> int:
    if destination.queue_mib is not None:
        return int(destination.queue_mib * _MIB)
    readings = math.ceil(_KEPT_SECONDS / config.interval) * len(config.clusters)
    return min(readings * config.max_series * _BYTES_PER_POINT, _LARGEST_DEFAULT)


@dataclass
class _Parcel:
    cluster: int
    batches: deque[bytes]  # those still to send
    size: int
    refusal: str | None = None


class Outbox:
    def __init__(self, destination: Destination, sender: Sender, max_bytes: int, interval: float) -> None:
        self.destination = destination
        self._sender = sender
        self._max_bytes = max_bytes
        self._longest_backoff = min(_LONGEST_BACKOFF, interval)
        self._changed = threading.Condition()
        self._waiting: deque[_Parcel] = deque()
        self._bytes = 0
        self._counts: Counter[tuple[int, str]] = Counter()
        self._closing = threading.Event()
        self._trouble: str | None = None
        self._dropping = False
        self._thread = threading.Thread(target=self._deliver, name=f"otlp-{destination.name}", daemon=True)
        self._thread.start()

    def put(self, cluster: int, batches: Sequence[bytes]) -> None:
        with self._changed:
            self._waiting.append(_Parcel(cluster, deque(batches), sum(map(len, batches))))
            self._bytes += self._waiting[-1].size
            self._counts[cluster, "backlog"] += 1
            self._drop_oldest()
            self._changed.notify()

    def counts(self, cluster: int) -> DeliveryCounts:
        with self._changed:
            return DeliveryCounts(*(self._counts[cluster, name] for name in DeliveryCounts._fields))

    def begin_closing(self) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify()

    def finish(self, timeout: float) -> None:
        self._thread.join(max(0, timeout))
        with self._changed:
            unsent = sum(count for (_, name), count in self._counts.items() if name == "backlog")
        if unsent:
            log.warning("%s: stopping with %d readings unsent", self.destination.name, unsent)

    def _drop_oldest(self) -> None:
        while self._bytes > self._max_bytes and len(self._waiting) > 1:
            self._settle(self._waiting.popleft(), "dropped")
            if not self._dropping:
                log.warning(
                    "%s: the queue is full and drops its oldest; see queue_mib", self.destination.name
                )
            self._dropping = True

    def _settle(self, parcel: _Parcel, outcome: str) -> None:
        self._bytes -= parcel.size
        self._counts[parcel.cluster, "backlog"] -= 1
        self._counts[parcel.cluster, outcome] += 1

    def _deliver(self) -> None:
        backoff = 0.5
        while parcel := self._next():
            last_try = self._closing.is_set()
            away = self._send(parcel)
            with self._changed:
                if away:
                    self._waiting.appendleft(parcel)
                    self._drop_oldest()
                else:
                    self._settle(parcel, "rejected" if parcel.refusal else "sent")
                    self._dropping = False
            if not away:
                backoff = 0.5
                self._report(parcel.refusal and f"rejected a reading: {parcel.refusal}")
                continue
            self._report(f"is away, so readings are queued: {away.reason}")
            backoff = min(2 * backoff, self._longest_backoff)
            pause = max(backoff * random.uniform(0.8, 1), min(away.retry_after or 0, _LONGEST_RETRY_AFTER))
            if last_try or (self._closing.wait(pause) and away.retry_after):
                return

    def _next(self) -> _Parcel | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            return self._waiting.popleft() if self._waiting else None

    def _send(self, parcel: _Parcel) -> Away | None:
        while parcel.batches:
            outcome = attempt(self._sender, parcel.batches[0])
            if isinstance(outcome, Away):
                return outcome
            if isinstance(outcome, Accepted) and outcome.warning:
                log.info("%s accepted a reading, and said: %s", self.destination.name, outcome.warning)
            parcel.refusal = outcome.reason if isinstance(outcome, Refused) else parcel.refusal
            parcel.batches.popleft()
        return None

    def _report(self, trouble: str | None) -> None:
        """Each trouble is logged when it starts; slurm.agent.exports counts every case."""
        if (trouble and gist(trouble)) != self._trouble:
            if trouble:
                log.error("%s %s", self.destination.name, trouble)
            else:
                log.info("%s accepts readings again", self.destination.name)
        self._trouble = trouble and gist(trouble)
