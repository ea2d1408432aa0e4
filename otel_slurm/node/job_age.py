"""How long a job had run when the agent first saw it."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from otel_slurm.node.files import read_bytes, read_pids

_STEPS_FROM_THE_START = ("step_extern", "step_batch")
_START_TIME = 19  # in /proc/PID/stat, counted from the field after the name


def age_by_slurmstepd(folders: Sequence[str], proc_root: str) -> float | None:
    """None for a job without a step that began with it."""
    steps = [f"{folder}/{step}" for folder in folders for step in _STEPS_FROM_THE_START]
    # slurmstepd is in the step's `slurm` in cgroup v2, and in the step itself in v1.
    pids = [pid for step in steps for pid in (read_pids(f"{step}/slurm") or read_pids(step))[:1]]
    ages = [age for pid in pids if (age := _age_of_process(f"{proc_root}/{pid}")) is not None]
    return max(ages, default=None)


def least_age(folders: Sequence[str]) -> float:
    """The kernel may date a cgroup anew when it is looked up, so the job can be older."""
    try:
        return max((time.time() - Path(folder).stat().st_mtime for folder in folders), default=0)
    except OSError:
        return 0


def _age_of_process(path: str) -> float | None:
    try:
        fields = (read_bytes(f"{path}/stat") or b"").rpartition(b")")[2].split()
    except PermissionError:
        return None
    if len(fields) <= _START_TIME:
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[_START_TIME]) / os.sysconf("SC_CLK_TCK")
