"""Tells scrontab's entries, which Slurm requeues after every run, from jobs that were really requeued.

No record in accounting says which it is, nor does squeue before 25.05. Only then, and only on a cluster that
has scrontab turned on, is it guessed from when the job becomes eligible.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.formats.job_fields import looks_like_cron


class Scrontab:
    def __init__(self, flags: gaps.Gaps) -> None:
        self._flags = flags
        self._is_off = False
        self._list_tells = False
        self._is_entry: dict[int, bool] = {}  # for each restarted job of the last list

    def read_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.has("config"):
            self._is_off = snapshot.config.has_scrontab is False
        if snapshot.jobs:
            self._list_tells = snapshot.jobs[0].spec.cron is not None

    def read_listing(self, restarted: Iterable[Job], now: int) -> None:
        self._is_entry = {job.id: self._judge(job, now) for job in restarted}

    def is_entry(self, job_id: int) -> bool:
        return self._is_entry.get(job_id, False)

    def marked(self, run: Run, listed: Run | None, now: int) -> Run:
        """The run with `cron` set as well as it is known. `listed` is the same run in an earlier job list."""
        if run.state != "requeued":
            return run
        if run.id in self._is_entry:
            return replace(run, cron=self._is_entry[run.id])
        if listed and self._list_tells:
            return replace(run, cron=listed.cron)
        if self._is_off or run.array_id:
            return replace(run, cron=False)
        if run.cron:
            self._flags.flag(gaps.GUESSED_SCRONTAB, now)
        return run

    def _judge(self, job: Job, now: int) -> bool:
        """Whether a job that has restarted is a scrontab entry."""
        if job.spec.cron is not None:
            return job.spec.cron
        if self._is_off or job.array_id:
            return False
        if self.is_entry(job.id):  # its next start may by chance be as far off as a requeued job's
            return (job.eligible or 0) % 60 == 0
        seems_entry = looks_like_cron(job.submit, job.eligible)
        if seems_entry and job.spec.restarts == 1:  # after several such restarts it is no guess
            self._flags.flag(gaps.GUESSED_SCRONTAB, now)
        return seems_entry
