"""Puts squeue's TimeUsed on the controller's clock.

For a job that is running, squeue subtracts the controller's start time from its own host's time. The result
is wrong by the offset of the two clocks, and INVALID where it is below 0.
"""

import math
import time

from msgspec.structs import replace

from otel_slurm.model.jobs import Job
from otel_slurm.slurm.backend import PollContext

_STATES = frozenset(("running", "configuring", "resizing", "signaling", "stopped"))  # its names for running
_ROUNDING = 2  # seconds; both clocks and their offset come in whole seconds


def with_true_elapsed(jobs: list[Job], poll: PollContext, lead_before: float) -> list[Job]:
    """Corrects `elapsed` in jobs that were just parsed. `lead_before` is `host_lead` before squeue ran."""
    # These differ if the host's clock was set meanwhile, and then each row may have either.
    offsets = {poll.clock.offset(lead_before) or 0, poll.clock.offset() or 0}
    if offsets == {0}:
        return jobs
    now, took = int(poll.now), math.ceil(time.monotonic() - poll.began)
    return [
        replace(
            job,
            elapsed=_elapsed(job.elapsed, now - job.start, offsets, took),
            elapsed_is_age=job.elapsed is None,
        )
        if job.start and job.spec.state in _STATES
        else job
        for job in jobs
    ]


def _elapsed(shown: int | None, age: int, offsets: set[int], took: int) -> int | None:
    """`age` is the time since the start. It is the answer unless the job has been suspended."""
    if shown is None:
        return max(0, age) if age + min(offsets) < _ROUNDING else None
    # A wrapper may run squeue on another host, whose clock is right.
    if any(-_ROUNDING <= shown - offset - age <= took + _ROUNDING for offset in (*offsets, 0)):
        return max(0, age)
    if max(offsets) - min(offsets) > _ROUNDING:
        return None
    return max(0, min(age, shown - max(offsets)))
