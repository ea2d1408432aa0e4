"""Reads the kernel's small files, any of which can vanish when a job ends.

Paths are strings and files are read without buffers, because a reading opens thousands.
"""

import errno
import os

_GONE = (errno.ENOENT, errno.ENODEV, errno.ESRCH, errno.ENOTDIR)
_CHUNK = 65536
_LARGEST = 8 * 1024 * 1024  # above the kernel's limit for a process's environment


def read_bytes(path: str) -> bytes | None:
    """Reads a whole file. None if it does not exist."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = b""
            while len(content) < _LARGEST and (chunk := os.read(descriptor, _CHUNK)):
                content += chunk
            return content
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise


def read_number(path: str) -> int | None:
    """Reads a file that holds one number. None if it is gone, or says "max"."""
    content = _read_at_once(path).strip()
    return int(content) if content.isdigit() else None


def read_counters(path: str, *names: bytes) -> list[int | None]:
    """The values of `names` in a file whose lines are a name and a number."""
    content = b"\n" + _read_at_once(path)
    values = (content.partition(b"\n" + name + b" ")[2].partition(b"\n")[0] for name in names)
    return [int(value) if value else None for value in values]


def _read_at_once(path: str) -> bytes:
    """Reads a file that the kernel gives whole, as it does a cgroup's counters. Empty if it is gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _CHUNK)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _GONE:
            return b""
        raise


def count_cpus(path: str) -> int | None:
    """The size of a CPU list such as 0-3,8. None for an empty one, which constrains nothing."""
    count = 0
    for span in (read_bytes(path) or b"").replace(b",", b" ").split():
        first, _, last = span.partition(b"-")
        count += int(last or first) - int(first) + 1
    return count or None


def read_pids(cgroup: str) -> list[int]:
    """The cgroup's processes in ascending order, which mostly puts a parent before its children."""
    return sorted(map(int, (read_bytes(f"{cgroup}/cgroup.procs") or b"").split()))


def subfolders(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError as error:
        if error.errno in _GONE:
            return []
        raise
