"""Brings a state file of an earlier release to today's format, once, when it is opened.

A new field with a default needs nothing here.
"""

import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec

from otel_slurm.state.layout import FORMAT_VERSION, write_record
from otel_slurm.support.text import pseudonym


def _streak_without_names(node: str, streak: dict[str, Any]) -> dict[str, Any]:
    """Replaces the users' names in a node's streak of failures with pseudonyms.

    Format 1 does not say how many of the runs were each user's, so each user is given one.
    """
    users = streak.pop("users", ())
    return streak | {"runs_by_user": {pseudonym(user, node): 1 for user in users}}


# For each format, and by the table's name: what makes a row's value of its key and its older value.
# All are plain JSON. None deletes the row.
_ROW_UPGRADES: dict[int, dict[str, Callable[[Any, Any], Any]]] = {
    2: {"failure_streaks": _streak_without_names},
}


def upgrade(connection: sqlite3.Connection, version: int) -> None:
    """Upgrades the rows from the format `version`, in the caller's transaction."""
    for later in range(version + 1, FORMAT_VERSION + 1):
        for kind, upgraded in _ROW_UPGRADES[later].items():
            rows = connection.execute("SELECT cluster, key, value FROM records WHERE kind = ?", (kind,))
            for cluster, key, value in rows.fetchall():
                new = upgraded(msgspec.json.decode(key), msgspec.json.decode(value))
                write_record(
                    connection, cluster, kind, key, None if new is None else msgspec.json.encode(new)
                )
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
