"""The state file. If it is deleted or damaged while it is open, it is made anew."""

import contextlib
import itertools
import logging
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from otel_slurm.state import layout
from otel_slurm.state.lock import lock_directory
from otel_slurm.state.store import Store
from otel_slurm.state.upgrade import upgrade
from otel_slurm.support.errors import SetupError

log = logging.getLogger(__name__)

FILE_NAME = "state.sqlite"
# SQLite's words for what says nothing about the file's content. Python 3.10 does not give its codes.
_PASSING_TROUBLES = ("database is locked", "disk I/O error", "database or disk is full")


class StateFile(Store):
    """A Store in a directory, which stays locked until `close`."""

    path: Path

    def __init__(self, directory: str | Path, read_only: bool = False) -> None:
        """With `read_only` the file is only verified: nothing is made, mended or upgraded."""
        super().__init__()
        self.path = Path(directory) / FILE_NAME
        self._as_we_left_it: object = None
        self._directory_lock = contextlib.ExitStack()
        try:
            self._directory_lock = lock_directory(self.path.parent, create=not read_only)
            # A file that does not exist yet is made by the first transaction, which a full disk may delay.
            if os.path.lexists(self.path):
                self._open_existing(read_only)
            # The queues remember ids, so none may be used again, not even in a file that is made anew.
            last_ids = [id or 0 for (id,) in self.select("SELECT max(id) FROM requests") if not read_only]
            self.request_ids = itertools.count(max(last_ids, default=0) + 1)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        self._directory_lock.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Gives the connection to write to. It first makes the file anew if that is gone or changed."""
        if not (self.path.parent / "lock").exists():  # deleted, perhaps with the whole directory
            self._directory_lock.close()
            self._directory_lock = lock_directory(self.path.parent)
        if not self._connection or _fingerprint(self.path) != self._as_we_left_it:
            self._connection = self._make_anew()
        is_damaged = False
        try:
            yield self._connection
        except sqlite3.DatabaseError as error:
            is_damaged = type(error) is sqlite3.DatabaseError  # its subclasses are for other troubles
            raise
        finally:
            self._as_we_left_it = "damaged" if is_damaged else _fingerprint(self.path)

    def _make_anew(self) -> sqlite3.Connection:
        """Writes a new state file, with all that is sound of the old one.

        It is made under another name first, so that an empty state file always means damage.
        """
        new = self.path.with_suffix(".new")
        new.unlink(missing_ok=True)
        new.touch(0o600)
        with contextlib.closing(sqlite3.connect(new)) as connection, connection:
            connection.executescript(layout.SCHEMA)
            if self._connection:
                layout.copy_what_is_sound(self._connection, connection)
        self.path.with_name(f"{FILE_NAME}-journal").unlink(missing_ok=True)  # it would be the old file's
        new.replace(self.path)
        if self._connection:
            log.warning("%s was deleted, damaged or replaced, so it is written anew", self.path)
            self._connection.close()
            self.times_made_anew += 1
        return layout.connect(self.path)

    def _open_existing(self, read_only: bool) -> None:
        if not os.access(self.path, os.R_OK | os.W_OK):
            raise SetupError(f"cannot open the state file {self.path}", "give it to the agent's user")
        try:
            connection = self._connection = layout.connect(self.path)
            version = self._verified_version(connection)
        except layout.DAMAGE as error:
            if str(error) in _PASSING_TROUBLES:
                raise SetupError(
                    f"cannot open the state file {self.path} just now: {error}",
                    "check its disk, and close any program that has it open",
                ) from None
            raise self.damaged(str(error)) from None
        # The records are sound, so any damage is among the requests, and costs only those that it hit.
        is_whole = layout.is_well_formed(connection)
        self._as_we_left_it = _fingerprint(self.path) if is_whole else "damaged"
        if not read_only and (version < layout.FORMAT_VERSION or not is_whole):
            with self.transaction() as connection:
                upgrade(connection, version)

    def _verified_version(self, connection: sqlite3.Connection) -> int:
        if connection.execute("PRAGMA application_id").fetchone()[0] != layout.APPLICATION_ID:
            raise self.damaged("it is empty, or was not written by otel-slurm")
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > layout.FORMAT_VERSION:
            raise SetupError(
                f"the state file {self.path} has format {version}, "
                f"but this release reads {layout.FORMAT_VERSION}",
                "upgrade otel-slurm, or move the file away to start the counters and history anew",
            )
        if damage := layout.damage_to_records(connection) if version > 0 else "it has no format":
            raise self.damaged(damage)
        connection.execute("SELECT id, queue, cluster, body, checksum FROM requests LIMIT 0")
        return version


def _fingerprint(path: Path) -> object:
    """A value that changes when anyone writes, replaces or deletes the file."""
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
