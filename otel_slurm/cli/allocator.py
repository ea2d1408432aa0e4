"""Tunes the process for large, short-lived replies, and ends it. Only `run` does so: a library must not."""

import contextlib
import ctypes
import gc
import os
from typing import NoReturn

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune_allocator() -> None:
    """Sets the process's whole policy for memory. The figures are for 100,000 jobs and 20,000 series."""
    # glibc would keep a freed job list in the arena of each thread that ever read one: 10 MiB and more.
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
    # A reading makes many objects and almost no cycles. Looking for them as often as Python does by
    # default takes a sixth of its time.
    gc.set_threshold(50_000)


def exit_at_once(status: int) -> NoReturn:
    """Python's own exit walks every object of every cluster, for seconds. The log is flushed line by line."""
    os._exit(status)
