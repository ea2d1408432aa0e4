"""Keeps a second agent out of a state directory, on this host or on another that shares it."""

import contextlib
import fcntl
import os
from pathlib import Path

from otel_slurm.support.errors import SetupError


class StateInUse(SetupError):
    """Another agent holds the directory."""


class UnusableDirectory(SetupError):
    """The directory cannot be made, written or locked."""


def lock_directory(directory: Path, create: bool = True) -> contextlib.ExitStack:
    """Locks the directory until the result is closed, or the process ends.

    It takes two locks. Over NFS only a file's lock reaches other hosts, and the directory's own lock still
    holds if that file is deleted.
    """
    try:
        with contextlib.ExitStack() as held:
            if create:
                directory.mkdir(0o700, parents=True, exist_ok=True)
            _lock(directory, os.O_RDONLY, held)
            if create or (directory / "lock").exists():
                _lock(directory / "lock", os.O_RDWR | os.O_CREAT, held)
            return held.pop_all()
    except BlockingIOError:
        raise StateInUse(
            f"another otel-slurm is using the state directory {directory}",
            "stop it, or give each agent a directory of its own",
        ) from None
    except OSError as error:
        raise UnusableDirectory(
            f"cannot use the state directory {directory}: {error.strerror}",
            "set state_dir to a directory that the agent's user can write",
        ) from None


def _lock(path: Path, flags: int, held: contextlib.ExitStack) -> None:
    descriptor = os.open(path, flags, 0o600)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
