"""One destination's unsent OTLP requests in the state file."""

import contextlib
import logging
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from otel_slurm.state.file import StateFile
from otel_slurm.state.store import NO_CLUSTER, StateError
from otel_slurm.state.tables import Tables

log = logging.getLogger(__name__)

UNUSED_QUEUE_DAYS = 7


class StoredEntry(NamedTuple):
    id: int
    cluster: str
    size: int


class RequestStore:
    """One destination's queue in the state file. A row holds the requests of one reading."""

    def __init__(self, file: StateFile, queue: str) -> None:
        self._file = file
        self._queue = queue
        self._to_delete: list[int] = []

    def unsent(self) -> list[StoredEntry]:
        """The entries that are still to be sent, oldest first."""
        statement = "SELECT id, cluster, coalesce(length(body), 0) FROM requests WHERE queue = ? ORDER BY id"
        return [StoredEntry(*row) for row in self._file.select(statement, self._queue)]

    def add(self, cluster: str, requests: Sequence[bytes]) -> int:
        """Stores one reading's requests, in the caller's transaction if there is one. Raises StateError."""
        body = msgspec.msgpack.encode(requests)
        with self._file.transaction() as connection:
            id = next(self._file.request_ids)
            row = (id, self._queue, cluster, body, zlib.crc32(body))
            connection.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?)", row)
        return id

    def replace(self, id: int, requests: Sequence[bytes]) -> None:
        """Changes a row's requests, and keeps its place in the queue. Raises StateError."""
        body = msgspec.msgpack.encode(requests)
        with self._file.transaction() as connection:
            statement = "UPDATE requests SET body = ?, checksum = ? WHERE id = ?"
            connection.execute(statement, (body, zlib.crc32(body), id))

    def load(self, id: int) -> list[bytes]:
        rows = list(self._file.select("SELECT body, checksum FROM requests WHERE id = ?", id))
        if not rows or not isinstance(rows[0][0], bytes) or zlib.crc32(rows[0][0]) != rows[0][1]:
            raise StateError(f"a queued request in {self._file.path} is missing or damaged")
        return msgspec.msgpack.decode(rows[0][0], type=list[bytes])

    def delete(self, id: int) -> None:
        """Deletes a row. Even that needs room on the disk, so a failure is tried again with the next row."""
        self._to_delete.append(id)
        with contextlib.suppress(StateError), self._file.transaction() as connection:
            ids = list(self._to_delete)
            connection.executemany("DELETE FROM requests WHERE id = ?", [(id,) for id in ids])
            self._file.after_commit(lambda: self._note_deleted(len(ids)))

    def _note_deleted(self, count: int) -> None:
        del self._to_delete[:count]


def stored_queues(file: StateFile) -> set[str]:
    return {queue for (queue,) in file.select("SELECT DISTINCT queue FROM requests")}


def expire_unused_queues(file: StateFile, in_use: Collection[str], now: float) -> None:
    """Deletes the queues that no destination has used for long.

    A destination may be missing by mistake, so its queue is kept for some days before it is deleted.
    """
    tables = Tables(file, NO_CLUSTER)
    unused_since = tables.open("unused_queues", str, float)
    unused = stored_queues(file) - set(in_use)
    if not unused and not unused_since.rows:
        return
    with contextlib.suppress(StateError), file.transaction() as connection:
        for queue in unused_since.rows.keys() - unused:
            unused_since.pop(queue)
        for queue in sorted(unused):
            unused_since.put(queue, unused_since.rows.get(queue, now))
            days = (now - unused_since.rows[queue]) / 86400
            if days < UNUSED_QUEUE_DAYS:
                log.warning(
                    "%s is no destination now; its unsent requests are kept for %.0f more days",
                    queue,
                    UNUSED_QUEUE_DAYS - days,
                )
            else:
                log.warning("deleting the unsent requests for %s, which is no destination now", queue)
                connection.execute("DELETE FROM requests WHERE queue = ?", (queue,))
                unused_since.pop(queue)
        tables.save()
