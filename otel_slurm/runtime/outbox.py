"""Saves one cluster's history together with its events, so that a crash neither loses nor invents any."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from otel_slurm.state.store import StateError
from otel_slurm.state.tables import Tables

if TYPE_CHECKING:  # the queue loads the SDK, which the short commands do without
    from otel_slurm.export.otlp.send_queue import QueueEntry, SendQueue


class Outbox:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._unsaved: list[tuple[SendQueue, QueueEntry]] = []  # queued while the file could not be written

    def save(self, tables: Tables, batches: Sequence[bytes], send_queues: Sequence[SendQueue]) -> None:
        """Saves the tables and the new events together, and then queues the events.

        If that fails it raises StateError, and the events are sent from memory. After a crash, the unsaved
        history gives them again. The next save that works also stores those that are still unsent.
        """
        self._unsaved = [(send_queue, entry) for send_queue, entry in self._unsaved if not entry.is_settled]
        new = [
            (send_queue, send_queue.in_memory(self._cluster, [batch]))
            for batch in batches
            for send_queue in send_queues
        ]
        try:
            with tables.store.transaction():
                tables.save()
                copies = [
                    send_queue.store(self._cluster, tuple(entry.requests))
                    for send_queue, entry in self._unsaved
                ]
                stored = [
                    (send_queue, send_queue.store(self._cluster, tuple(entry.requests)))
                    for send_queue, entry in new
                ]
        except StateError:
            self._unsaved += new
            for send_queue, entry in new:
                send_queue.append(entry)
            raise
        for (send_queue, entry), copy in zip(self._unsaved, copies, strict=True):
            send_queue.note_stored(entry, copy)
        self._unsaved = []
        for send_queue, entry in stored:
            send_queue.append(entry)
