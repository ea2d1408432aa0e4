"""Tells the runs that ended a job from those after which it was requeued, and counts each requeue once."""

import math
from collections.abc import Sequence

from msgspec import Struct

from otel_slurm.history.changes import Changes, Requeue
from otel_slurm.history.followed import run_of
from otel_slurm.history.scrontab import Scrontab
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run
from otel_slurm.state.tables import Tables

# Accounting gives these states whether or not the job went back to the queue.
_MAYBE_REQUEUED = ("node_fail", "preempted", "boot_fail")


class _Requeues(Struct, gc=False):
    """How often a job was requeued. The job list and accounting each tell a total; the higher counts."""

    counted: int = 0
    in_accounting: int = 0
    to_look_up_after: int | None = None  # when the job list last told of a requeue
    array_id: int | None = None
    unlisted_since: int | None = None


class Undecided(Struct):
    """A run that ended in a state after which its job may or may not have been requeued."""

    run: Run
    unlisted_since: int | None = None


class Endings:
    def __init__(self, tables: Tables, scrontab: Scrontab) -> None:
        self._scrontab = scrontab
        self._requeues = tables.open("requeues", int, _Requeues)  # by job id
        self._undecided = tables.open("undecided_runs", int, Undecided)

    def was_requeued_after(self, run: Run) -> bool:
        requeues = self._requeues.rows.get(run.id)
        return requeues is not None and requeues.counted > (run.restarts or 0)

    def jobs_with_missing_records(self, accounted_until: int) -> list[int]:
        """The jobs with a requeue that no window has shown. The API before v0.0.40 leaves them all out."""
        return [
            job_id
            for job_id, known in self._requeues.rows.items()
            if known.counted > known.in_accounting and (known.to_look_up_after or math.inf) <= accounted_until
        ]

    def note_looked_up(self, job_ids: Sequence[int], accounted_until: int) -> None:
        for job_id in set(job_ids).intersection(self.jobs_with_missing_records(accounted_until)):
            known = self._requeues.rows[job_id]
            known.to_look_up_after = None
            self._requeues.put(job_id, known)

    def read_listing(self, jobs: Sequence[Job], now: int, is_baseline: bool, changes: Changes) -> None:
        """Counts the requeues that a job list shows for the first time."""
        restarted = {job.id: job for job in jobs if job.spec.restarts}
        self._scrontab.read_listing(restarted.values(), now)
        for job in restarted.values():
            known = self._requeues.rows.get(job.id) or _Requeues()
            new = job.spec.restarts - known.counted
            if new > 0 or known.unlisted_since:
                if new > 0:
                    known.counted, known.to_look_up_after = job.spec.restarts, now
                known.array_id, known.unlisted_since = job.array_id, None
                self._requeues.put(job.id, known)
            if is_baseline:
                known.in_accounting = known.counted
            elif new > 0 and not self._scrontab.is_entry(job.id):
                changes.requeues.append(Requeue(run_of(job, now), new))
        for job_id, known in self._requeues.rows.items():
            if job_id not in restarted and not known.unlisted_since:
                known.unlisted_since = now
                self._requeues.put(job_id, known)

    def read_record(self, record: Run, finish_reported: bool, now: int, changes: Changes) -> None:
        """Decides whether a record ended its job or requeued it. Call it in the order of their ends."""
        earlier = self._undecided.rows.get(record.id)
        if earlier and earlier.run.submit < record.submit:
            self._count_requeue(self._undecided.pop(record.id).run, now, changes)
        if record.state == "requeued":
            self._count_requeue(record, now, changes)
        elif finish_reported or record.state in ("resizing", None):
            pass
        elif record.state in _MAYBE_REQUEUED:
            self._undecided.put(record.id, Undecided(record))
        else:
            changes.jobs_finished.append(record)

    def decide(self, jobs: Sequence[Job], now: int, accounted_until: int, changes: Changes) -> None:
        """Settles the undecided runs by what the job list shows of their jobs."""
        if not self._undecided.rows:
            return
        listed = {job.id: job for job in jobs if job.id in self._undecided.rows}
        pending_arrays = _pending_arrays(jobs)
        for job_id, undecided in list(self._undecided.rows.items()):
            run, job = undecided.run, listed.get(job_id)
            if job and (job.submit or 0) > run.submit:
                self._count_requeue(self._undecided.pop(job_id).run, now, changes)
            elif job and job.spec.finished:
                changes.jobs_finished.append(self._undecided.pop(job_id).run)
            elif job or run.array_id in pending_arrays:
                continue
            elif undecided.unlisted_since is None:
                self._undecided.put(job_id, Undecided(run, now))
            elif accounted_until >= undecided.unlisted_since:  # a later run would have shown by now
                changes.jobs_finished.append(self._undecided.pop(job_id).run)

    def awaits_later_run(self, ended_by: float) -> bool:
        """Whether a job has left the list after an undecided run, so accounting may yet show another run."""
        waiting = (each.run for each in self._undecided.rows.values() if each.unlisted_since)
        return any((run.end or 0) <= ended_by for run in waiting)

    def forget(self, jobs: Sequence[Job], horizon: int) -> None:
        """Forgets the requeues of the jobs that left the list before the horizon."""
        rows = self._requeues.rows
        if old := [job_id for job_id, known in rows.items() if (known.unlisted_since or horizon) < horizon]:
            pending_arrays = _pending_arrays(jobs)
            for job_id in old:
                if rows[job_id].array_id not in pending_arrays:
                    self._requeues.pop(job_id)

    def _count_requeue(self, run: Run, now: int, changes: Changes) -> None:
        known = self._requeues.rows.get(run.id) or _Requeues(array_id=run.array_id, unlisted_since=now)
        known.in_accounting += 1
        if known.in_accounting > known.counted:
            known.counted = known.in_accounting
            if not run.cron:
                changes.requeues.append(Requeue(run, 1))
        self._requeues.put(run.id, known)


def _pending_arrays(jobs: Sequence[Job]) -> set[int]:
    """Finds the arrays that have pending tasks.

    squeue hides a requeued task in its array's pending row, until the task starts again.
    """
    return {job.array_id for job in jobs if job.array_id and job.spec.state == "pending"}
