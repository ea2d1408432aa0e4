"""Finds starts, requeues and endings by comparing each job list with the last. It needs no accounting."""

from collections import deque
from typing import NamedTuple

from otel_slurm.history.arrays import ArrayTracker
from otel_slurm.history.changes import Changes, Ending, Requeue, Start
from otel_slurm.model.jobs import Job
from otel_slurm.model.snapshot import Shortfall, Snapshot

# In the other states squeue hides whether the run is the old one or the next, so the count waits.
_UNDER_WAY = ("running", "suspended", "stopped", "signaling", "resizing")
_READINGS_REMEMBERED = 5
_MISSED = Shortfall(
    "jobs",
    "missed_endings",
    "some jobs ended and were purged between two readings; keep the interval well below MinJobAge",
)


class _Counted(NamedTuple):
    """What has been counted of one job record."""

    restarts: int = 0
    start: int | None = None
    ended_tasks: int = 0
    array_id: int | None = None


_NOTHING_COUNTED = _Counted()


class JobTracker:
    def __init__(self) -> None:
        self._last_time: int | None = None
        self._jobs: dict[int, _Counted] = {}  # without those that have only ever been pending
        # A job whose row was unreadable for a while must not count again when it is back.
        self._lately_gone: deque[dict[int, _Counted]] = deque(maxlen=_READINGS_REMEMBERED)
        self._arrays = ArrayTracker()

    def update(self, snapshot: Snapshot) -> Changes:
        """The first job list is the baseline, and gives no changes."""
        changes = Changes()
        if not snapshot.has("jobs"):
            return changes
        now = int(snapshot.time)
        jobs = self._compare(snapshot, changes)
        vanished_tasks = self._arrays.update(snapshot)

        # Slurm purges a job MinJobAge after its end, or never if that is 0.
        retention = snapshot.config.min_job_age
        gap = now - (self._last_time or now)
        within_retention = retention is not None and (retention == 0 or gap <= retention)
        none_purged = within_retention or (bool(vanished_tasks) and self._an_old_ending_is_listed(jobs))
        if none_purged:  # otherwise those tasks may have run, ended and been purged unseen
            changes.endings += [Ending(spec, "cancelled", tasks, None) for spec, tasks in vanished_tasks]

        jobs |= self._requeued_into_their_array(snapshot, jobs)
        gone = {job_id: counted for job_id, counted in self._jobs.items() if job_id not in jobs}
        if retention is None:
            gone_unended = any(not counted.ended_tasks for counted in gone.values())
            missed = gone_unended or (bool(vanished_tasks) and not none_purged)
        else:
            missed = not within_retention
        if missed:
            changes.shortfalls.append(_MISSED)

        self._lately_gone.appendleft(gone)
        self._last_time, self._jobs = now, jobs
        return changes

    def _compare(self, snapshot: Snapshot, changes: Changes) -> dict[int, _Counted]:
        is_baseline = self._last_time is None
        jobs = {}
        for job in snapshot.jobs:
            if job.spec.state != "pending" or job.spec.restarts:
                before = self._jobs.get(job.id) or self._counted_before_it_went(job.id)
                jobs[job.id] = after = _advanced(before, job, is_baseline)
                if after != before and not is_baseline:
                    _add_changes(changes, job, before, after)
        return jobs

    def _counted_before_it_went(self, job_id: int) -> _Counted:
        return next((gone[job_id] for gone in self._lately_gone if job_id in gone), _NOTHING_COUNTED)

    def _an_old_ending_is_listed(self, jobs: dict[int, _Counted]) -> bool:
        """Slurm purges the oldest first. So if a job that had ended is still there, all later ones are."""
        # Slurm keeps an array's own record until all its tasks are done, so that one proves nothing.
        array_ids = {counted.array_id for counted in jobs.values()}
        return any(
            counted.ended_tasks and jobs.get(job_id) == counted and job_id not in array_ids
            for job_id, counted in self._jobs.items()
        )

    def _requeued_into_their_array(
        self, snapshot: Snapshot, jobs: dict[int, _Counted]
    ) -> dict[int, _Counted]:
        """squeue hides a requeued task in its array's pending row. It will be back, with its restarts."""
        missing = {
            job_id: counted
            for job_id, counted in self._jobs.items()
            if job_id not in jobs and counted.array_id and (counted.restarts or not counted.ended_tasks)
        }
        if not missing:
            return {}
        pending_arrays = {job.array_id for job in snapshot.jobs if job.spec.state == "pending"}
        return {job_id: counted for job_id, counted in missing.items() if counted.array_id in pending_arrays}


def _advanced(before: _Counted, job: Job, is_baseline: bool) -> _Counted:
    spec = job.spec
    has_begun = spec.finished or spec.state in _UNDER_WAY or (is_baseline and spec.state == "completing")
    return _Counted(
        restarts=spec.restarts,
        start=job.start if has_begun and job.nodes else before.start,
        ended_tasks=max(_ended_in_this_run(before, job), job.tasks if spec.finished else 0),
        array_id=job.array_id,
    )


def _ended_in_this_run(before: _Counted, job: Job) -> int:
    return before.ended_tasks if job.spec.restarts == before.restarts else 0


def _add_changes(changes: Changes, job: Job, before: _Counted, after: _Counted) -> None:
    if after.restarts > before.restarts:
        changes.requeues.append(Requeue(job.spec, after.restarts - before.restarts))
    if after.start and after.start != before.start and job.eligible:
        changes.starts.append(Start(job.spec, max(0, after.start - job.eligible)))
    newly_ended = after.ended_tasks - _ended_in_this_run(before, job)
    if newly_ended > 0:
        elapsed = job.elapsed if job.nodes else None
        changes.endings.append(Ending(job.spec, job.spec.state, newly_ended, elapsed))
