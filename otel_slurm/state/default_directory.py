"""Where an agent keeps its state when `state_dir` is not set.

Several agents may share a home, so each has a directory of its own, such as
~/.local/state/otel-slurm/login1/port-9464. It is named after what tells agents on a host apart and seldom
changes: the port that the agent serves, or else its config file, or else where it pushes.
"""

import contextlib
import hashlib
import itertools
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import platformdirs

from otel_slurm.config import Config
from otel_slurm.config.schema import split_address
from otel_slurm.state.file import StateFile
from otel_slurm.state.lock import StateInUse, UnusableDirectory
from otel_slurm.state.store import StateError

_LAST_SETTINGS = "settings.sha256"
_STOPPING_SECONDS = 5  # an agent that was told to stop may hold its directory this long


def open_default_state(config: Config, config_file: str | None) -> StateFile:
    """Opens the first of `default_directories` that no other agent holds. Raises UnusableDirectory."""
    deadline = time.monotonic() + _STOPPING_SECONDS
    tries = (_open_when_free(each, deadline) for each in default_directories(config, config_file))
    state = next(filter(None, tries))
    if not state.path.exists():
        _make_file(state)
    note_settings(state, config)
    return state


def _make_file(state: StateFile) -> None:
    """Makes the state file now, or raises UnusableDirectory.

    In a home that is full, an agent without state is better than one that withholds its counters.
    """
    try:
        with state.transaction():
            pass
    except StateError as error:
        state.close()
        raise UnusableDirectory(str(error), "free some space and restart, or set state_dir") from None


def _open_when_free(directory: Path, deadline: float) -> StateFile | None:
    """Opens the directory's state, or returns None if another agent still holds it at the deadline.

    Without that wait, a quick restart would take its predecessor for an agent that runs beside it.
    """
    while True:
        try:
            return StateFile(directory)
        except StateInUse:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.1)


def note_settings(state: StateFile, config: Config) -> None:
    """Saves a digest of the settings, by which the agent finds this directory again at its next start."""
    with contextlib.suppress(OSError):  # on a full disk
        state.path.with_name(_LAST_SETTINGS).write_text(_settings_digest(config))


def default_directories(config: Config, config_file: str | None) -> Iterator[Path]:
    """Yields the directories to try, without end. Those last used with the same settings come first."""
    home = platformdirs.user_state_path("otel-slurm")
    if not home.is_absolute():
        raise UnusableDirectory("the agent's user has no home directory", "set state_dir")
    first = home / socket.gethostname() / _name(config, config_file)
    names = (first if n == 1 else first.with_name(f"{first.name}.{n}") for n in itertools.count(1))
    existing, numbered = itertools.tee(names)
    for directory in itertools.takewhile(os.path.isdir, existing):
        with contextlib.suppress(OSError):
            if (directory / _LAST_SETTINGS).read_bytes() == _settings_digest(config).encode():
                yield directory
    yield from numbered


def _name(config: Config, config_file: str | None) -> str:
    _, port = split_address(config.server.listen)
    if config.server.enabled and port:
        return f"port-{port}"
    endpoints = [destination.endpoint for destination in config.all_destinations()]
    return f"push-{_digest(str(Path(config_file).absolute()) if config_file else endpoints)[:8]}"


def _settings_digest(config: Config) -> str:
    variables = [os.environ.get(name) for name in ("SLURM_CONF", "OTEL_RESOURCE_ATTRIBUTES")]
    return _digest([msgspec.to_builtins(config), variables])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
