"""What the state file holds: its two SQL tables, their checksums, and how to tell that they are sound.

`records` has the rows of history and counters, as JSON. `requests` has what waits to be sent.
"""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2
APPLICATION_ID = 0x6F74736C  # "otsl"
SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {APPLICATION_ID};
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
DAMAGE = (sqlite3.Error, TypeError, AttributeError)  # the last two: a cell of another type


def connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA cache_size = -256")  # KiB; the tables are in memory anyway
    connection.execute("PRAGMA secure_delete = ON")  # a user's name must not outlast its row
    return connection


def write_record(
    connection: sqlite3.Connection, cluster: str, kind: str, key: bytes, value: bytes | None
) -> None:
    """Writes a row with its checksum. A value of None deletes the row."""
    if value is None:
        statement = "DELETE FROM records WHERE cluster = ? AND kind = ? AND key = ?"
        connection.execute(statement, (cluster, kind, key))
    else:
        row = (cluster, kind, key, value, _checksum(cluster, kind, key, value))
        connection.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", row)


def damage_to_records(connection: sqlite3.Connection) -> str | None:
    """Describes what is wrong with the table `records`, or returns None if it is sound."""
    if (verdict := connection.execute("PRAGMA integrity_check(records)").fetchone()[0]) != "ok":
        return " ".join(verdict.split())[:200]
    # SQLite checks its own structure, but not what the cells hold.
    for *row, checksum in connection.execute("SELECT * FROM records"):
        if _checksum(*row) != checksum:
            return "a record does not match its checksum"
    return None


def is_well_formed(connection: sqlite3.Connection) -> bool:
    with contextlib.suppress(*DAMAGE):
        return bool(connection.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok")
    return False


def copy_what_is_sound(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    """Copies each request that can be read, and the records of each cluster that has lost none."""
    for (cluster,) in _readable_rows(old, "SELECT DISTINCT cluster FROM records"):
        new.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", _all_records_or_none(old, cluster))
    for (id,) in _readable_rows(old, "SELECT id FROM requests"):
        rows = _readable_rows(old, "SELECT * FROM requests WHERE id = ?", id)
        new.executemany("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, ?)", list(rows))


def _all_records_or_none(connection: sqlite3.Connection, cluster: str) -> list[Any]:
    with contextlib.suppress(*DAMAGE):
        records = connection.execute("SELECT * FROM records WHERE cluster = ?", (cluster,)).fetchall()
        if all(_checksum(*row) == checksum for *row, checksum in records):
            return records
    return []


def _readable_rows(connection: sqlite3.Connection, statement: str, *parameters: object) -> Iterator[Any]:
    with contextlib.suppress(*DAMAGE):
        yield from connection.execute(statement, parameters)


def _checksum(cluster: str, kind: str, key: bytes, value: bytes) -> int:
    return zlib.crc32(b"\0".join((cluster.encode(), kind.encode(), key, value)))
