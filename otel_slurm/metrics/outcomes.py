"""What became of jobs, from one reading to the next. It needs no accounting and no further query."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_slurm.metrics.cohorts import (
    Cohort,
)
from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import Item, Q
from otel_slurm.metrics.totals import Totals
from otel_slurm.metrics.view import View
from otel_slurm.model import Job, Shortfall

family = Family("outcomes", "Endings, requeues, waits and run times, from successive readings.")

_BOUNDS = (10, 60, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800)

ENDINGS = family.event_counter(
    "slurm.job.endings", "{job}", (*Q, "state"), "Jobs that ended, by their last state."
)
REQUEUES = family.event_counter(
    "slurm.job.requeues",
    "{job}",
    Q,
    "Times a job went back to pending, as after preemption or a node's failure.",
)
WAIT = family.histogram(
    "slurm.job.wait.duration",
    ("pool", "priority_class"),
    _BOUNDS,
    "From eligible to started, when a job starts.",
)
RUN = family.histogram(
    "slurm.job.run.duration",
    ("pool", "priority_class", "state"),
    _BOUNDS,
    "How long a job ran, without time suspended, when it ends.",
)

# In the other states squeue hides whether the run is the old one or the next, so the count waits.
_UNDER_WAY = ("running", "suspended", "stopped", "signaling", "resizing")
_MISSED = "some jobs ended and were purged between two readings; keep the interval well below MinJobAge"


class _Seen(NamedTuple):
    restarts: int = 0
    started: bool = False
    ended: int = 0  # tasks
    array_id: int | None = None


_UNSEEN = _Seen()


class _History:
    def __init__(self) -> None:
        self.time: int | None = None
        self.jobs: dict[int, _Seen] = {}  # without those that have only ever been pending


@family.reads("jobs")
def count_outcomes(view: View) -> Iterator[Item]:
    history = view.remembered(_History)
    seen: dict[int, _Seen] = {}
    for cohort in view.cohorts:
        if cohort.spec.state != "pending" or cohort.spec.restarts:
            for job in cohort.jobs:
                before = history.jobs.get(job.id, _UNSEEN)
                seen[job.id] = now = _progress(job, before)
                if history.time is not None and now != before:  # the first reading is the baseline
                    _count(view.totals, cohort, job, before, now)
    lost = _keep_merged_tasks(view, history.jobs, seen)
    retention = view.snapshot.config.min_job_age
    gap = view.now - (history.time or view.now)
    if lost if retention is None else 0 < retention < gap:
        view.shortfalls.append(Shortfall("jobs", "missed_endings", _MISSED))
    history.time, history.jobs = view.now, seen
    yield from view.totals.points(ENDINGS, REQUEUES, WAIT, RUN)


def _progress(job: Job, before: _Seen) -> _Seen:
    spec = job.spec
    if spec.restarts != before.restarts:
        before = _UNSEEN
    started = before.started or (bool(job.nodes) and (spec.finished or spec.state in _UNDER_WAY))
    return _Seen(spec.restarts, started, max(before.ended, job.tasks if spec.finished else 0), job.array_id)


def _count(totals: Totals, cohort: Cohort, job: Job, before: _Seen, now: _Seen) -> None:
    place = (cohort.pool, cohort.priority_class)
    if now.restarts > before.restarts:
        totals.add(REQUEUES, (cohort.queue, *place), now.restarts - before.restarts)
    if now.restarts != before.restarts:
        before = _UNSEEN
    if now.started and not before.started and job.start and job.eligible:
        totals.observe(WAIT, place, max(0, job.start - job.eligible))
    if now.ended > before.ended:
        totals.add(ENDINGS, (cohort.queue, *place, job.spec.state), now.ended - before.ended)
        if job.nodes and job.elapsed is not None:
            totals.observe(RUN, (*place, job.spec.state), job.elapsed)


def _keep_merged_tasks(view: View, before: dict[int, _Seen], seen: dict[int, _Seen]) -> bool:
    """squeue hides a requeued task in its array's pending row. True if any other job vanished unended."""
    vanished = {job_id: job for job_id, job in before.items() if job_id not in seen and not job.ended}
    if not vanished:
        return False
    pending_arrays = {job.array_id for cohort in view.pending for job in cohort.jobs} - {None}
    merged_tasks = {job_id: job for job_id, job in vanished.items() if job.array_id in pending_arrays}
    seen.update(merged_tasks)
    return len(merged_tasks) < len(vanished)
