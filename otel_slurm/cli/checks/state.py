"""Opens the state directory, or says what it costs to have none."""

import contextlib

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config import Config
from otel_slurm.state.file import StateFile
from otel_slurm.state.lock import StateInUse
from otel_slurm.state.store import StateError
from otel_slurm.support.errors import SetupError

_WITHOUT = (
    "no state directory: at each restart the counters start from 0, "
    "and what ended meanwhile and any unsent readings are lost"
)


def check_state(config: Config) -> Finding:
    if not config.state_dir:
        return Finding("note", _WITHOUT, "set --state-dir, or StateDirectory= in the systemd unit")
    try:
        with contextlib.closing(StateFile(config.state_dir)) as state:
            with state.transaction():  # a row that comes and goes shows whether the disk is full
                state.write_records("", "check", [(b"0", b"0" * 65536)])
            state.write_records("", "check", [(b"0", None)])
            return Finding("ok", f"{state.path} is sound, and can be written")
    except StateInUse as error:
        return Finding("warn", error.problem, "unless that is the agent itself, choose another directory")
    except SetupError as error:
        return Finding("FAIL", error.problem, error.remedy)
    except StateError as error:
        return Finding("FAIL", str(error), "make room on its disk")
