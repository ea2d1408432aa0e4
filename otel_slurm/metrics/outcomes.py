"""What became of jobs, from one reading to the next. It needs no accounting and no further query."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.metrics.cohorts import Cohort, group_by
from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import Item, Key, Q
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
_READINGS_REMEMBERED = 5
_MISSED = "some jobs ended and were purged between two readings; keep the interval well below MinJobAge"


class _Seen(NamedTuple):
    restarts: int = 0
    start: int | None = None  # of the last run whose wait is counted
    ended: int = 0  # tasks
    array_id: int | None = None


_UNSEEN = _Seen()


class _Array(NamedTuple):
    """An array with several tasks in one pending record."""

    key: Key
    unfinished: int  # tasks
    finished: frozenset[int]  # ids of records


class _History:
    def __init__(self) -> None:
        self.time: int | None = None
        self.jobs: dict[int, _Seen] = {}  # without those that have only ever been pending
        self.arrays: dict[int, _Array] = {}
        self.vanished: deque[dict[int, _Seen]] = deque(maxlen=_READINGS_REMEMBERED)

    def lately_seen(self, job_id: int) -> _Seen:
        """A job whose row was unreadable for a while must not count again."""
        return next((jobs[job_id] for jobs in self.vanished if job_id in jobs), _UNSEEN)


@family.reads("jobs")
def count_outcomes(view: View) -> Iterator[Item]:
    history = view.remembered(_History)
    baseline = history.time is None
    seen: dict[int, _Seen] = {}
    for cohort in view.cohorts:
        if cohort.spec.state != "pending" or cohort.spec.restarts:
            for job in cohort.jobs:
                before = history.jobs.get(job.id) or history.lately_seen(job.id)
                seen[job.id] = now = _progress(job, before, baseline)
                if now != before and not baseline:
                    _count(view.totals, cohort, job, before, now)

    retention = view.snapshot.config.min_job_age
    gap = view.now - (history.time or view.now)
    dropped = _dropped_tasks(view, history)
    none_purged = _outlasts(retention, gap) or bool(dropped and _an_ended_job_remains(history.jobs, seen))
    for key, tasks in dropped if none_purged else ():
        view.totals.add(ENDINGS, (*key, "cancelled"), tasks)
    lost = _keep_merged_tasks(view, history.jobs, seen) or (dropped and not none_purged)
    if lost if retention is None else not _outlasts(retention, gap):
        view.shortfalls.append(Shortfall("jobs", "missed_endings", _MISSED))
    history.vanished.appendleft({id: job for id, job in history.jobs.items() if id not in seen})
    history.time, history.jobs = view.now, seen
    yield from view.totals.points(ENDINGS, REQUEUES, WAIT, RUN)


def _progress(job: Job, before: _Seen, baseline: bool) -> _Seen:
    spec = job.spec
    began = spec.finished or spec.state in _UNDER_WAY or (baseline and spec.state == "completing")
    ended = before.ended if spec.restarts == before.restarts else 0
    return _Seen(
        spec.restarts,
        job.start if began and job.nodes else before.start,
        max(ended, job.tasks if spec.finished else 0),
        job.array_id,
    )


def _count(totals: Totals, cohort: Cohort, job: Job, before: _Seen, now: _Seen) -> None:
    place = (cohort.pool, cohort.priority_class)
    if now.restarts > before.restarts:
        totals.add(REQUEUES, (cohort.queue, *place), now.restarts - before.restarts)
    if now.start and now.start != before.start and job.eligible:
        totals.observe(WAIT, place, max(0, now.start - job.eligible))
    if (ended := now.ended - (before.ended if now.restarts == before.restarts else 0)) > 0:
        totals.add(ENDINGS, (cohort.queue, *place, job.spec.state), ended)
        if job.nodes and job.elapsed is not None:
            totals.observe(RUN, (*place, job.spec.state), job.elapsed)


def _dropped_tasks(view: View, history: _History) -> list[tuple[Key, int]]:
    """Slurm keeps no record of pending tasks that are cancelled by index; the array only gets shorter."""
    before, history.arrays = history.arrays, {}
    if any(s.source == "jobs" and s.reason in ("truncated_array", "bad_rows") for s in view.shortfalls):
        return []
    keys = {
        job.array_id: (cohort.queue, cohort.pool, cohort.priority_class)
        for cohort in view.pending
        if cohort.tasks > len(cohort.jobs)
        for job in cohort.jobs
        if job.array_id and job.tasks > 1
    }
    wanted = {*keys, *before}
    if not wanted:
        return []
    dropped = []
    # A record that has lost all its tasks has no array id in squeue, but its own id is the array's.
    records = (job for job in view.snapshot.jobs if (job.array_id or job.id) in wanted)
    for array_id, jobs in group_by(records, lambda job: job.array_id or job.id).items():
        if (old := before.get(array_id)) and (missing := old.unfinished - _accounted_for(old, jobs)) > 0:
            dropped.append((old.key, missing))
        if array_id in keys:
            history.arrays[array_id] = _Array(
                keys[array_id],
                sum(job.tasks for job in jobs if not job.spec.finished),
                frozenset(job.id for job in jobs if job.spec.finished),
            )
    return dropped


def _accounted_for(array: _Array, jobs: Sequence[Job]) -> int:
    return sum(job.tasks for job in jobs if not (job.spec.finished and job.id in array.finished))


def _outlasts(retention: int | None, gap: int) -> bool:
    return retention is not None and (retention == 0 or gap <= retention)  # 0 means never purge


def _an_ended_job_remains(before: dict[int, _Seen], seen: dict[int, _Seen]) -> bool:
    """Then Slurm has purged none that ended later. An array's own record is no proof: it is kept longer."""
    arrays = {job.array_id for job in seen.values()}
    return any(job.ended and seen.get(id) == job and id not in arrays for id, job in before.items())


def _keep_merged_tasks(view: View, before: dict[int, _Seen], seen: dict[int, _Seen]) -> bool:
    """squeue hides a requeued task in its array's pending row. True if any other job vanished unended."""
    # A task that had ended can be requeued too, and its earlier requeues must not then count again.
    vanished = {id: job for id, job in before.items() if id not in seen and (job.restarts or not job.ended)}
    if not vanished:
        return False
    pending_arrays = {job.array_id for cohort in view.pending for job in cohort.jobs} - {None}
    seen.update({id: job for id, job in vanished.items() if job.array_id in pending_arrays})
    return any(id not in seen and not job.ended for id, job in vanished.items())
