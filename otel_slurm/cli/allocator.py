"""Tunes the process for large, short-lived replies, and ends it. Only `run` does so: a library must not."""

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune_allocator() -> None:
    # glibc would keep a freed job list in the arena of each thread that ever read one.
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        # It would also keep the free pages inside its heap.
        gc.callbacks.append(partial(_return_free_pages, libc.malloc_trim))
    # A reading makes many objects and almost no cycles, so the agent collects between readings instead.
    gc.freeze()
    gc.set_threshold(500_000)


def _return_free_pages(malloc_trim: Callable[[int], int], garbage_collection_phase: str, _: object) -> None:
    if garbage_collection_phase == "stop":
        malloc_trim(0)


def hurry_threads() -> None:
    """For stopping: each step of it would wait 5 ms for every cluster that is parsing a reply."""
    sys.setswitchinterval(0.0002)


def exit_at_once(status: int) -> NoReturn:
    """Python's own exit walks every object of every cluster, for seconds. The log is flushed line by line."""
    os._exit(status)
