"""Notices array tasks that vanish while pending.

Slurm keeps no record of pending tasks that are cancelled by index: the array only gets shorter.
"""

from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.history.followed import run_of
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.support.grouping import group_by

_SHORT_COUNTS = ("truncated_array", "bad_rows")


class _Array(NamedTuple):
    """An array that had several tasks in one pending record."""

    pending: Job
    unfinished_tasks: int
    finished_ids: frozenset[int]


class ArrayTracker:
    def __init__(self) -> None:
        self._arrays: dict[int, _Array] = {}

    def update(self, snapshot: Snapshot) -> list[Run]:
        """Takes in a job list, and returns the tasks that have vanished as cancelled runs."""
        before, self._arrays = self._arrays, {}
        if any(short.source == "jobs" and short.reason in _SHORT_COUNTS for short in snapshot.shortfalls):
            return []
        pending = {
            job.array_id: job
            for job in snapshot.jobs
            if job.tasks > 1 and job.array_id and job.spec.state == "pending"
        }
        followed = {*pending, *before}
        if not followed:
            return []
        records = (job for job in snapshot.jobs if _array_id(job) in followed)
        vanished = []
        for array_id, jobs in group_by(records, _array_id).items():
            if old := before.get(array_id):
                still_there = sum(
                    job.tasks for job in jobs if not (job.spec.finished and job.id in old.finished_ids)
                )
                if still_there < old.unfinished_tasks:
                    run = run_of(old.pending, int(snapshot.time))
                    vanished.append(replace(run, state="cancelled", tasks=old.unfinished_tasks - still_there))
            if array_id in pending:
                self._arrays[array_id] = _Array(
                    pending[array_id],
                    sum(job.tasks for job in jobs if not job.spec.finished),
                    frozenset(job.id for job in jobs if job.spec.finished),
                )
        return vanished


def _array_id(job: Job) -> int:
    """The id of the job's array.

    A record that has lost all its tasks has no array id in squeue, but its own id is the array's.
    """
    return job.array_id or job.id
