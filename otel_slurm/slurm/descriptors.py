"""Shares the process's file descriptors among the commands of all clusters."""

import contextlib
import resource
import threading
from collections.abc import Iterator

from otel_slurm.slurm.backend import PollContext
from otel_slurm.support.errors import SourceError

_WANTED = 8192  # children inherit the limit, and some close every descriptor below it
_PER_COMMAND = 2  # its stdout and stderr
_KEPT_FREE = 192  # for /metrics, the destinations, files, and commands that are starting

_running = 0
_one_ended = threading.Condition()


class OutOfDescriptors(SourceError):
    remedy = "raise the agent's limit on open files (LimitNOFILE, or `ulimit -n`)"


def raise_descriptor_limit() -> None:
    """Only `run` does so: a library must not."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextlib.contextmanager
def descriptors_for(command: str, poll: PollContext) -> Iterator[None]:
    """Waits, until the reading's deadline, for other commands to leave enough."""
    global _running
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(limit - _KEPT_FREE, limit // 4) // _PER_COMMAND
    with _one_ended:
        if not _one_ended.wait_for(lambda: limit < 0 or _running < most, poll.remaining()):
            raise OutOfDescriptors(
                f"{command} was not run: other commands take the limit of {limit} open files"
            )
        _running += 1
    try:
        yield
    finally:
        with _one_ended:
            _running -= 1
            _one_ended.notify()
