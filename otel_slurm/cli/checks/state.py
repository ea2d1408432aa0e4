"""Looks at the state that `run` would use with the same settings, and changes nothing there."""

import contextlib
import os
import tempfile
from pathlib import Path

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config import Config
from otel_slurm.runtime.state import LOST_WITHOUT_STATE, uses_default_directory
from otel_slurm.state.default_directory import default_directories
from otel_slurm.state.file import StateFile
from otel_slurm.state.lock import StateInUse
from otel_slurm.support.errors import SetupError


def check_state(config: Config, config_file: str | None) -> Finding:
    if not (config.state_dir or uses_default_directory(config)):
        if config.state_dir is None:
            return Finding("ok", "none is kept for a recording")
        return Finding("note", f"state_dir is empty, so {LOST_WITHOUT_STATE}")
    try:
        directory = Path(config.state_dir or next(default_directories(config, config_file)))
        return _check_directory(directory)
    except StateInUse as error:
        return Finding("warn", error.problem, "unless that is the agent itself, choose another directory")
    except SetupError as error:
        return Finding("FAIL", error.problem, error.remedy)


def _check_directory(directory: Path) -> Finding:
    nearest = next(filter(os.path.lexists, (directory, *directory.absolute().parents)))
    has_file = False
    if nearest == directory:
        with contextlib.closing(StateFile(directory, read_only=True)) as state:
            has_file = state.path.exists()
    try:
        with tempfile.TemporaryFile(dir=nearest) as trial:  # it also shows whether the disk is full
            trial.write(bytes(65536))
    except OSError as error:
        remedy = "make room there, or set state_dir to a directory that the agent's user can write"
        return Finding("FAIL", f"cannot write in {nearest}: {error.strerror}", remedy)
    if has_file:
        return Finding("ok", f"{state.path} is sound, and can be written")
    return Finding("ok", f"it will be kept in {directory}, which can be written")
