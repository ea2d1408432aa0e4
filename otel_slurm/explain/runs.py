"""The runs of a job: the earlier ones from accounting, and the present one from the controller."""

from collections.abc import Sequence

from msgspec.structs import replace

from otel_slurm.explain import words
from otel_slurm.explain.advice import advise
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import RunReport
from otel_slurm.history.followed import run_of
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run

# A requeue submits the job again as its run ends. After a longer gap, Slurm has reused the id.
_LONGEST_GAP = 86400
_HIGHEST_SIGNAL = 64  # above it are Slurm's own marks, such as 125 for out of memory


def all_runs(record: JobRecord, past: Sequence[Run], lookup: Lookup, measure: bool) -> list[RunReport]:
    """`past` is oldest first."""
    job = record.job
    runs, present = list(past), _present_run(job, int(lookup.now))
    if runs and _is_same_run(runs[-1], job):
        present = _joined(present, runs.pop())
    elif measure and job.spec.state == "running" and (use := lookup.running_use(job.id)):
        present = replace(present, cpu_time=use.cpu_time, peak_memory=use.memory)
    return accounted_runs([*runs, present], lookup)


def accounted_runs(runs: Sequence[Run], lookup: Lookup) -> list[RunReport]:
    """Those of the latest job with this id that really started."""
    first = len(runs) - 1
    while first > 0 and _is_followed_by(runs[first - 1], runs[first]):
        first -= 1
    return [_report(run, lookup) for run in runs[first:] if run.start]


def _is_followed_by(earlier: Run, later: Run) -> bool:
    return earlier.user == later.user and later.submit - (earlier.end or 0) <= _LONGEST_GAP


def _is_same_run(run: Run, job: Job) -> bool:
    has_ended = job.spec.finished or job.spec.state in ("completing", "stage_out")
    return has_ended and run.submit >= (job.submit or 0) and run.state not in ("requeued", "resizing")


def _present_run(job: Job, now: int) -> Run:
    """The job's run as history would take it, and also how far it has come if it is not over."""
    run, spec = run_of(job, now), job.spec
    return replace(
        run,
        state=spec.state,
        start=None if spec.state == "pending" else run.start,
        end=job.end,
        elapsed=job.elapsed or 0,
        exit_code=spec.exit_code,
        signal=spec.signal,
    )


def _joined(held: Run, accounted: Run) -> Run:
    if accounted.state is None:  # an older recording has only the use
        return replace(
            held, start=accounted.start, cpu_time=accounted.cpu_time, peak_memory=accounted.peak_memory
        )
    if held.exit_code or held.signal:
        return replace(accounted, exit_code=held.exit_code, signal=held.signal)
    return accounted


def _report(run: Run, lookup: Lookup) -> RunReport:
    signal = run.signal if run.signal and run.signal <= _HIGHEST_SIGNAL else None
    # Slurm gives 0 where no code was returned, and the database API v0.0.38 gives it for every code.
    has_exit_code = run.state == "completed" or (run.exit_code and not signal)
    report = RunReport(
        state=run.state or "ended",
        nodes=run.nodes,
        start=lookup.shown_time(run.start),
        end=lookup.shown_time(run.end),
        elapsed=run.elapsed,
        time_limit=run.time_limit,
        resources=words.with_gpu_types(run.resources, run.gpus),
        exit_code=run.exit_code if has_exit_code else None,
        signal=signal,
        failed_node=run.failed_node,
        cpu_time=run.cpu_time if run.steps_ended else None,
        peak_memory=run.peak_memory if run.steps_ended else None,
    )
    if run.state == "running":  # sstat tells the present use, and not the peak
        report.memory, report.peak_memory = report.peak_memory, None
    report.advice = list(advise(report))
    return report
