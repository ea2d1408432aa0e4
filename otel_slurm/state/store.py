"""The SQLite database that the state is saved in, and its transactions."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from otel_slurm.state import layout
from otel_slurm.support.errors import AgentError, SetupError

NO_CLUSTER = "(agent)"  # the owner of records that belong to no cluster


class StateError(AgentError):
    """The file cannot be written or read just now, as on a full disk."""


class Store:
    """The database, which is in memory unless it is a StateFile. One connection serves all threads."""

    path: Path | None = None

    def __init__(self) -> None:
        self.times_made_anew = 0  # when it rises, whoever has rows in memory writes them all again
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._after_commit: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits at the end of the outermost block, or raises StateError and changes nothing."""
        with self._lock:
            try:
                if self._connection and self._connection.in_transaction:
                    yield self._connection
                    return
                self._after_commit.clear()
                with self._writing() as connection, connection:
                    connection.execute("BEGIN")
                    yield connection
            except (sqlite3.Error, OSError, SetupError) as error:
                raise StateError(f"cannot write the state file {self.path}: {error}") from None
            for callback in self._after_commit:
                callback()

    def after_commit(self, callback: Callable[[], None]) -> None:
        self._after_commit.append(callback)

    def select(self, statement: str, *parameters: object) -> Iterator[Any]:
        with self._lock:
            try:
                yield from self._connection.execute(statement, parameters) if self._connection else ()
            except sqlite3.Error as error:
                raise StateError(f"cannot read the state file {self.path}: {error}") from None

    def clusters(self) -> list[str]:
        statement = "SELECT DISTINCT cluster FROM records WHERE cluster != ?"
        return [cluster for (cluster,) in self.select(statement, NO_CLUSTER)]

    def records(self, cluster: str, kind: str) -> Iterator[tuple[bytes, bytes]]:
        statement = "SELECT key, value FROM records WHERE cluster = ? AND kind = ?"
        return self.select(statement, cluster, kind)

    def write_records(self, cluster: str, kind: str, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        with self.transaction() as connection:
            for key, value in rows:
                layout.write_record(connection, cluster, kind, key, value)

    def delete_records(self, cluster: str, kind: str) -> None:
        with self.transaction() as connection:
            connection.execute("DELETE FROM records WHERE cluster = ? AND kind = ?", (cluster, kind))

    def damaged(self, detail: str) -> SetupError:
        """Makes the error that tells the user of a damaged file."""
        return SetupError(
            f"the state file {self.path} is damaged ({detail})",
            "restore it from a backup, or move it away to start the counters and history anew",
        )

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()  # it stays set, so that nothing makes a new one afterwards

    def __del__(self) -> None:
        self.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if not self._connection:
            self._connection = layout.connect(":memory:")
            self._connection.executescript(layout.SCHEMA)
        yield self._connection
