"""Turns one cluster's readings into batches of events."""

import heapq
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.context import FamilyContext
from otel_slurm.events.finding import find_events
from otel_slurm.events.records import Event, pack
from otel_slurm.state.tables import Tables

log = logging.getLogger(__name__)

_EVENTS_PER_BATCH = 1000
_CATCHING_UP = 600  # seconds that accounting is behind
_MOST_HELD_BACK = 20_000


class EventStream:
    def __init__(self, config: Config, cluster: Cluster, tables: Tables) -> None:
        self._settings = config.events
        self._one_of_several = cluster.name if len(config.clusters) > 1 else None
        sizes = [destination.batch_size for destination in config.destinations_for("logs")]
        self._batch_size = min([_EVENTS_PER_BATCH, *sizes])
        self._held_back = tables.open("held_events", str, Event)
        self._batches: list[bytes] = []

    def read(self, context: FamilyContext) -> None:
        try:
            events = self._in_order(find_events(context, self._settings), _is_catching_up(context))
            observed = context.snapshot.time + context.snapshot.clock_offset
            self._batches += pack(events, self._batch_size, observed, self._one_of_several)
        except Exception:  # a bug here must not cost the metrics
            log.exception("%s: events of this reading are lost; please report this", context.snapshot.cluster)

    def take_batches(self) -> list[bytes]:
        """They must be saved together with history's tables, which already count them as reported."""
        batches, self._batches = self._batches, []
        return batches

    def _in_order(self, events: Iterable[Event], is_catching_up: bool) -> Iterator[Event]:
        """A catch-up takes several readings, and Loki refuses what is an hour older than its newest.

        So the newest events are held back until accounting has been read up to the present.
        """
        held = self._held_back
        room = _MOST_HELD_BACK if is_catching_up else 0
        by_time = attrgetter("time")
        newest: deque[Event] = deque()
        for event in heapq.merge(sorted(held.rows.values(), key=by_time), events, key=by_time):
            newest.append(event)
            if len(newest) > room:
                oldest = newest.popleft()
                if oldest.id in held.rows:
                    held.pop(oldest.id)
                yield oldest
        for event in newest:
            if event.id not in held.rows:
                held.put(event.id, event)


def _is_catching_up(context: FamilyContext) -> bool:
    """Not while slurmdbd fails: that may last for days, and events are wanted most when things break."""
    status = context.snapshot.status.get("accounting")
    return (context.changes.lag or 0) > _CATCHING_UP and not (status and status.error)
