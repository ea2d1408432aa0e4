"""Counts the OOM kills of jobs whose cgroups are gone.

Slurm removes a job's cgroup within a second of the kill that ends the job. In cgroup v2 the scope above it
counts the kill too, and lasts. A rise there that no remaining cgroup explains belongs to those that were
removed, and so to a known job if only one was.
"""

import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from otel_slurm.node.files import read_counters, subfolders

_IN_MOVED_FROM, _IN_DELETE = 0x40, 0x200
_INOTIFY_EVENT = struct.Struct("iIII")  # the last is the length of the name that follows
_TRIES = 3  # to read all counts with no kill in between


class OomKills:
    def __init__(self) -> None:
        self._scopes: dict[str, _Scope] = {}

    def update(self, job_folders: Iterable[str]) -> None:
        """Reads the scopes' counts. Call it after each listing of the jobs, and before `of`."""
        for path, scope in list(self._scopes.items()):
            if not scope.update():
                self._scopes.pop(path).close()
        for path in {folder.rpartition("/")[0] for folder in job_folders} - self._scopes.keys():
            if _kills_in(path) is not None and (removals := _watch_removals(path)) is not None:
                self._scopes[path] = _Scope(path, removals)

    def of(self, folders: Iterable[str], last_seen: int | None) -> int | None:
        """The final count of a job that had these cgroups. None where it cannot be known."""
        total = 0
        for folder in folders:
            path, _, name = folder.rpartition("/")
            if path not in self._scopes:  # as in cgroup v1, where a 0 proves nothing
                return last_seen or None
            if (count := self._scopes[path].count_of(name)) is None:
                return None
            total += count
        return max(total, last_seen or 0)

    def close(self) -> None:
        while self._scopes:
            self._scopes.popitem()[1].close()


class _Scope:
    """One slurmstepd.scope: its count of kills, and which job's cgroup each belongs to."""

    def __init__(self, path: str, removals: int) -> None:
        self._path = path
        self._inode = _inode(path)
        self._removals = removals
        self._total: int | None = None  # None while the counts are not known to add up to it
        self._counts: dict[str, int] = {}  # by folder; one that is missing has had no kill
        # A job that was still listed when its folder went is asked about after the next update.
        self._just_removed: dict[str, int | None] = {}
        self._removed_before: dict[str, int | None] = {}
        self.update()
        self._just_removed = {}

    def update(self) -> bool:
        """Reads the counts, and settles those of removed cgroups. False if the scope is gone or made anew."""
        removed: list[str] = []
        for _ in range(_TRIES):
            total = _kills_in(self._path)
            counts = None if total == self._total else self._read_counts()
            removed += _removed_names(self._removals)
            if not (counts or removed) or _kills_in(self._path) == total:
                break
        else:
            total = None
        kept = {name: count for name, count in self._counts.items() if name not in removed}
        if counts is None:
            counts = kept
        counts = {name: count for name, count in counts.items() if Path(self._path, name).exists()}

        rise = None
        if total is not None and self._total is not None:
            rise = total - self._total - (sum(counts.values()) - sum(kept.values()))
        self._removed_before, self._just_removed = self._just_removed, dict.fromkeys(removed)
        if rise is not None and (rise == 0 or (rise > 0 and len(removed) == 1)):
            self._just_removed = {name: self._counts.get(name, 0) + rise for name in removed}
        self._total, self._counts = total, counts
        return _inode(self._path) == self._inode

    def count_of(self, name: str) -> int | None:
        for removed in (self._just_removed, self._removed_before):
            if name in removed:
                return removed.pop(name)
        return None if self._total is None else self._counts.get(name, 0)

    def close(self) -> None:
        os.close(self._removals)

    def _read_counts(self) -> dict[str, int]:
        return {folder.name: count for folder in subfolders(self._path) if (count := _kills_in(folder.path))}


def _kills_in(cgroup: str) -> int | None:
    return read_counters(f"{cgroup}/memory.events", b"oom_kill")[0]


def _inode(path: str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except FileNotFoundError:
        return None


def _watch_removals(path: str) -> int | None:
    """Opens an inotify descriptor for removed cgroups. It also sees a job that no sample saw."""
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_DELETE | _IN_MOVED_FROM) < 0:
        os.close(descriptor)
        return None
    return descriptor


def _removed_names(descriptor: int) -> list[str]:
    names: list[str] = []
    while True:
        try:
            events = os.read(descriptor, 65536)
        except BlockingIOError:
            return names
        offset = 0
        while offset < len(events):
            start = offset + _INOTIFY_EVENT.size
            offset = start + _INOTIFY_EVENT.unpack_from(events, offset)[-1]
            names.append(os.fsdecode(events[start:offset].rstrip(b"\0")))
