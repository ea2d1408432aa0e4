"""Tells the runs of the job that has an id today from those of older jobs that had it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_slurm.model.job_records import JobRecord, PastRun
from otel_slurm.support.grouping import group_by

# A requeue submits the job again as its run ends, or while the controller still holds the ended job.
_GOES_ON_AFTER = ("requeued", "resizing", "node_fail", "preempted", "boot_fail")
_LONGEST_GAP = 86400
_LONGEST_GAP_AFTER_FAILURE = 3600


class _Start(NamedTuple):
    """The beginning of a run, by which the run before it is recognized."""

    submit: int
    user: str
    name: str | None
    restarts: int | None


def todays_runs(
    number: int, records: Sequence[JobRecord], past: Iterable[PastRun]
) -> dict[int, list[PastRun]]:
    """By job id, and oldest first. `records` are all that the controller holds under the id `number`."""
    held = {record.job.id: record for record in records}
    by_id = group_by(sorted(past, key=lambda one: (one.run.submit, one.run.end or 0)), lambda one: one.run.id)
    chains = {job_id: _chain(runs, held.get(job_id)) for job_id, runs in by_id.items()}
    submitted = _first_submission(number, records, chains)
    # Slurm gives an id out again only when every part of the older job has ended.
    return {
        job_id: runs
        for job_id, runs in chains.items()
        if runs and (job_id in held or max(runs[-1].run.submit, (runs[-1].run.end or 0) - 1) >= submitted)
    }


def _first_submission(number: int, records: Sequence[JobRecord], chains: dict[int, list[PastRun]]) -> int:
    firsts = {job_id: runs[0].run.submit for job_id, runs in chains.items() if runs}
    if records:
        return min(min(r.job.submit or 0, firsts.get(r.job.id, r.job.submit or 0)) for r in records)
    return firsts.get(number, max(firsts.values(), default=0))


def _chain(runs: Sequence[PastRun], record: JobRecord | None) -> list[PastRun]:
    """The latest runs of one id, as far back as each follows from the one before."""
    chain, later = [], None
    if record:
        job = record.job
        later = _Start(job.submit or 0, job.spec.user, record.identity.name, job.spec.restarts)
    for one in reversed(runs):
        is_present = record is not None and one.run.submit >= (record.job.submit or 0)
        if later and not is_present and not _is_followed_by(one, later):
            break
        chain.append(one)
        if not is_present:
            counted = later.restarts - 1 if later and later.restarts else None
            restarts = counted if one.run.restarts is None else one.run.restarts
            later = _Start(one.run.submit, one.run.user, one.identity.name, restarts)
    return chain[::-1]


def _is_followed_by(earlier: PastRun, later: _Start) -> bool:
    run = earlier.run
    gap = later.submit - (run.end or 0)
    if run.user != later.user or gap > _LONGEST_GAP:
        return False
    if later.restarts is not None:
        return later.restarts > 0 or run.state == "resizing"
    # Accounting counts restarts only from 24.11 on. A failed job may have been requeued by hand.
    is_retried = run.state != "completed" and earlier.identity.name == later.name
    return run.state in _GOES_ON_AFTER or (is_retried and gap <= _LONGEST_GAP_AFTER_FAILURE)
