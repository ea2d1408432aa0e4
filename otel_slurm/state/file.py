"""The SQLite file: its format, its lock, and its transactions."""

import contextlib
import fcntl
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from otel_slurm.support.errors import AgentError, SetupError

FILE_NAME = "state.sqlite"
FORMAT_VERSION = 1
NO_CLUSTER = "(agent)"  # the owner of records that belong to no cluster
_APPLICATION_ID = 0x6F74736C  # "otsl"
# SQLite's words for what says nothing about the file's content. Python 3.10 does not give its codes.
_PASSING_TROUBLES = ("database is locked", "disk I/O error", "database or disk is full")
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE records (
        cluster TEXT, kind TEXT, key BLOB, value BLOB NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (cluster, kind, key)
    ) WITHOUT ROWID;
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, cluster TEXT NOT NULL,
        body BLOB NOT NULL, checksum INTEGER NOT NULL
    );
"""


class StateError(AgentError):
    """The file cannot be written or read just now, as on a full disk."""


class StateInUse(SetupError):
    """Another agent holds the directory."""


class StateFile:
    """One connection for all threads. The directory stays locked until `close`."""

    def __init__(self, directory: str | Path) -> None:
        self.path = Path(directory) / FILE_NAME
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._after_commit: list[Callable[[], None]] = []
        self._directory = _locked(self.path.parent)
        try:
            # A file that does not exist yet is made by the first transaction, which a full disk may delay.
            if os.path.lexists(self.path):
                self._connection = self._open_existing()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()  # it stays set, so that nothing makes a new file afterwards
            if self._directory is not None:
                os.close(self._directory)
                self._directory = None

    def damaged(self, detail: str) -> SetupError:
        return SetupError(
            f"the state file {self.path} is damaged ({detail})",
            "restore it from a backup, or move it away to start the counters and history anew",
        )

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits at the end of the outermost block, or raises StateError and changes nothing."""
        with self._lock:
            try:
                connection = self._connection = self._connection or self._create()
                if connection.in_transaction:
                    yield connection
                    return
                self._after_commit.clear()
                with connection:
                    connection.execute("BEGIN")
                    yield connection
            except (sqlite3.Error, OSError) as error:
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
                if value is None:
                    statement = "DELETE FROM records WHERE cluster = ? AND kind = ? AND key = ?"
                    connection.execute(statement, (cluster, kind, key))
                else:
                    row = (cluster, kind, key, value, _checksum(cluster, kind, key, value))
                    connection.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", row)

    def _create(self) -> sqlite3.Connection:
        """Under another name first, so that an empty state file always means damage."""
        new = self.path.with_suffix(".new")
        new.unlink(missing_ok=True)
        new.touch(0o600)
        with contextlib.closing(sqlite3.connect(new)) as connection:
            connection.executescript(_SCHEMA)
        new.replace(self.path)
        return _connect(self.path)

    def _open_existing(self) -> sqlite3.Connection:
        if not os.access(self.path, os.R_OK | os.W_OK):
            raise SetupError(f"cannot open the state file {self.path}", "give it to the agent's user")
        try:
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(contextlib.closing(_connect(self.path)))
                self._verify(connection)
                on_failure.pop_all()
                return connection
        except (sqlite3.Error, TypeError, AttributeError) as error:  # the last two: a cell of another type
            if str(error) in _PASSING_TROUBLES:
                raise SetupError(
                    f"cannot open the state file {self.path} just now: {error}",
                    "check its disk, and close any program that has it open",
                ) from None
            raise self.damaged(str(error)) from None

    def _verify(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self.damaged("it is empty, or was not written by otel-slurm")
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise SetupError(
                f"the state file {self.path} has format {version}, but this release reads {FORMAT_VERSION}",
                "upgrade otel-slurm, or move the file away to start the counters and history anew",
            )
        if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise self.damaged(" ".join(verdict.split()))
        # SQLite checks its own structure, but not what the cells hold.
        for *row, checksum in connection.execute("SELECT * FROM records"):
            if _checksum(*row) != checksum:
                raise self.damaged("a record does not match its checksum")
        for body, checksum in connection.execute("SELECT body, checksum FROM requests"):
            if zlib.crc32(body) != checksum:
                raise self.damaged("a queued request does not match its checksum")


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA cache_size = -256")  # KiB; the tables are in memory anyway
    return connection


def _checksum(cluster: str, kind: str, key: bytes, value: bytes) -> int:
    return zlib.crc32(b"\0".join((cluster.encode(), kind.encode(), key, value)))


def _locked(directory: Path) -> int | None:
    """A descriptor that holds the lock. The kernel releases it when the agent ends, however it ends."""
    remedy = "set state_dir to a directory that the agent's user can write"
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise SetupError(f"cannot use the state directory {directory}: {error.strerror}", remedy) from None
    try:
        if not os.access(directory, os.W_OK):
            raise SetupError(f"cannot write in the state directory {directory}", remedy)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateInUse(
                f"another otel-slurm is using the state directory {directory}",
                "stop it, or give each agent a directory of its own",
            ) from None
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
