"""Finds runaway jobs: accounting has them as open, but the controller has long forgotten them.

sacct and sreport count such a job up to this day. When it really ended is unknown, so a report leaves it out.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from otel_slurm.model import words
from otel_slurm.model.jobs import Job
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.period import HOUR, Period
from otel_slurm.report.source import Source
from otel_slurm.slurm.job_backend import FIRST_FEDERATED_ID, OnAnotherCluster
from otel_slurm.support.errors import NotOffered, SourceError

_ASKED_ONE_BY_ONE = 20  # for more, one list of all jobs costs the controller less


def find_runaways(
    source: Source, period: Period, runs: Sequence[ListedRun], read_again: Callable[[], Sequence[ListedRun]]
) -> list[ListedRun]:
    """Those among the runs. `read_again` repeats their query, as one may have ended since."""
    # In a federation, the controller's list leaves a pending job to the cluster that it came from.
    open_runs = [run for run in runs if not run.end and (run.start or run.id < FIRST_FEDERATED_ID)]
    if not open_runs:
        return []
    try:
        lost = _not_held(open_runs, _jobs(source, {run.id for run in open_runs}))
        doubt = _why_in_doubt(source) if lost else None
    except (SourceError, NotOffered) as error:
        source.note(
            "runaway_jobs",
            f"Accounting has no end for {words.counted(len(open_runs), 'job')}. They are counted, although "
            f"the controller could not be asked whether they still exist: {error}",
        )
        return []
    still_open = {run.key for run in read_again() if not run.end} if lost else ()
    lost = [run for run in lost if run.key in still_open]
    if lost and doubt:
        source.note(
            "runaway_jobs",
            "Accounting has no end for these jobs, and the controller does not show them: "
            f"{_named(lost, period)}. They may be runaway jobs, but are counted, because {doubt}.",
        )
        return []
    return lost


def describe_runaways(runs: Sequence[ListedRun], period: Period) -> str:
    return (
        f"These runaway jobs are left out, because their end was never recorded: {_named(runs, period)}. "
        "An administrator can close them with `sacctmgr show runawayjobs`."
    )


def _not_held(runs: Sequence[ListedRun], jobs: Sequence[Job]) -> list[ListedRun]:
    submitted = {job.id: job.submit or 0 for job in jobs}
    # squeue folds an array's pending tasks into one row, under the id of only one of them.
    waiting_arrays = {job.array_id for job in jobs if job.array_id and job.spec.state == "pending"}

    def is_held(run: ListedRun) -> bool:
        if not run.start and run.array_id in waiting_arrays:
            return True
        # A later submit time is that of the job's next run, or of another job with the same id.
        return run.id in submitted and submitted[run.id] <= run.submit

    return [run for run in runs if not is_held(run)]


def _jobs(source: Source, ids: Collection[int]) -> list[Job]:
    if source.controller_error:
        raise SourceError(source.controller_error)
    if len(ids) > _ASKED_ONE_BY_ONE:
        listed = source.ask(partial(source.backend.read, "jobs"))
        if problem := listed.shortfalls.get("bad_rows") or listed.shortfalls.get("command_error"):
            raise SourceError(problem)
        return list(listed.value)
    jobs: list[Job] = []
    for number in ids:
        try:
            jobs += (record.job for record in source.ask(partial(source.backend.records, number)).value)
        except OnAnotherCluster:
            continue
    return jobs


def _why_in_doubt(source: Source) -> str | None:
    hidden = source.settings.hidden
    if "jobs" in hidden if hidden is not None else not source.facts.is_privileged:
        return "PrivateData may hide it"
    return None if source.backlog_drains() else "the controller cannot hand its records to slurmdbd"


def _named(runs: Sequence[ListedRun], period: Period) -> str:
    seconds = sum(run.resources.get("cpu", 0) * period.overlap(run.start, None) for run in runs if run.start)
    hours = f" (sacct gives them {seconds / HOUR:,.1f} CPU-hours in this period)" if seconds else ""
    return words.listed([run.shown_id for run in runs], most=20) + hours
