"""Tunes the process for large, short-lived replies. Only `run` does so: a library must not."""

import contextlib
import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune_allocator() -> None:
    # glibc would keep a freed job list in the arena of each thread that ever read one.
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2 * 1024 * 1024)
    # A reading makes many objects and almost no cycles, so the agent collects between readings instead.
    gc.freeze()
    gc.set_threshold(500_000)
