"""Without accounting: whether Slurm may have purged a job before any reading saw it end.

Slurm purges a job MinJobAge after its end. That setting is read only now and then and can be changed at
any time, so what depends on it is certain only once it has been read again.
"""

from otel_slurm.history.arrays import ArrayTracker
from otel_slurm.history.changes import Changes
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Snapshot


class PurgeWatch:
    def __init__(self) -> None:
        self._arrays = ArrayTracker()
        self._finished: set[tuple[int, int | None]] = set()  # in the last job list: id and submit time
        self._longest_gap = 0  # between two job lists, since MinJobAge was last read
        self._vanished_tasks: list[Run] = []  # cancelled, unless they ran and were purged unseen

    def may_have_missed(self, snapshot: Snapshot, gap: int, changes: Changes) -> bool:
        """Whether a job may have ended unseen.

        `gap` is the most time that can lie between this job list and the last.
        """
        vanished = self._arrays.update(snapshot)
        if self._an_older_ending_is_listed(snapshot):
            changes.jobs_finished += vanished
            vanished, gap = [], 0
        self._vanished_tasks += vanished
        self._longest_gap = max(self._longest_gap, gap)

        retention = snapshot.config.min_job_age
        if retention is None:
            missed = bool(self._vanished_tasks)
        else:
            missed = 0 < retention <= self._longest_gap  # 0 means never
            if not missed and "config" not in snapshot.fresh:
                return False
        if not missed:
            changes.jobs_finished += self._vanished_tasks
        self._vanished_tasks, self._longest_gap = [], 0
        return missed

    def _an_older_ending_is_listed(self, snapshot: Snapshot) -> bool:
        """Whether the list still has a job that had ended before the last reading.

        Slurm purges the oldest first, so then it has purged no later one. An array's own record proves
        nothing, since Slurm keeps it until all its tasks are done.
        """
        finished = (job for job in snapshot.jobs if job.spec.finished and job.array_id != job.id)
        before, self._finished = self._finished, {(job.id, job.submit) for job in finished}
        return not before.isdisjoint(self._finished)
