"""The runs of a job: the earlier ones from accounting, and the present one from the controller."""

from collections.abc import Sequence

from msgspec.structs import replace

from otel_slurm.explain.advice import advise
from otel_slurm.explain.endings import meaning_of
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.measured import add_measured, measured_window
from otel_slurm.explain.report import RunReport
from otel_slurm.history.followed import run_of
from otel_slurm.model import words
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run

_HIGHEST_SIGNAL = 64  # above it are Slurm's own marks, such as 125 for out of memory
# In the other states Slurm ended the run, and the script's status says only how it took that.
_ENDED_BY_ITSELF = ("completed", "failed", "requeued")
_RUNS_MEASURED = 10  # the latest of a job; each costs queries of the store


def all_runs(record: JobRecord, past: Sequence[Run], lookup: Lookup, measure: bool) -> list[Run]:
    """`past` has the ended runs, oldest first. The last that is returned may not have started."""
    job = record.job
    runs, present = list(past), _present_run(job, int(lookup.now))
    if runs and _is_same_run(runs[-1], job):
        present = _joined(present, runs.pop())
    elif measure and job.spec.state == "running" and (use := lookup.running_use(job.id)):
        present = replace(present, cpu_time=use.cpu_time, peak_memory=use.memory)
    return [*runs, present]


def run_reports(runs: Sequence[Run], memory_per: str, lookup: Lookup, measure: bool) -> list[RunReport]:
    """Of the runs that really started. With `measure`, the store is asked about them."""
    started = [run for run in runs if run.start]
    reports = []
    for position, run in enumerate(started):
        report, later = run_report(run, memory_per), started[position + 1 :]
        if measure and len(later) < _RUNS_MEASURED:
            window = measured_window(run, later[0].start if later else None, int(lookup.now))
            memory = lookup.measured_memory(window)
            add_measured(report, memory, lookup.measured_gpus(window) if run.resources.get("gpu") else [])
        report.start, report.end = lookup.shown_time(run.start), lookup.shown_time(run.end)
        report.advice = list(advise(report))
        reports.append(report)
    return reports


def run_report(run: Run, memory_per: str = "") -> RunReport:
    """What Slurm knows of a run, still without advice."""
    has_signal = run.state in (*_ENDED_BY_ITSELF, "cancelled") and 0 < (run.signal or 0) <= _HIGHEST_SIGNAL
    # Slurm gives 0 where no code was returned, and the database API v0.0.38 gives it for every code.
    has_exit_code = run.state == "completed" or (run.state in _ENDED_BY_ITSELF and run.exit_code)
    report = RunReport(
        state=run.state or "ended",
        nodes=run.nodes,
        start=run.start,
        end=run.end,
        elapsed=run.elapsed,
        time_limit=run.time_limit,
        resources=words.with_gpu_types(run.resources, run.gpus),
        exit_code=run.exit_code if has_exit_code and not has_signal else None,
        signal=run.signal if has_signal else None,
        failed_node=run.failed_node,
        waited=max(0, run.start - run.eligible) if run.start and run.eligible else None,
        cancelled_by=run.cancelled_by,
        memory_per=memory_per or None,
    )
    if run.steps_ended:
        report.cpu_time, report.peak_memory = run.cpu_time, run.peak_memory
        report.peak_node_memory = run.peak_node_memory
        report.gpu_utilization_peak, report.gpu_memory_peak = run.gpu_utilization_peak, run.gpu_memory_peak
    if run.state == "running":  # sstat tells the present use, and not the peak
        report.memory, report.peak_memory = report.peak_memory, None
    report.meaning = meaning_of(report)
    return report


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
    if accounted.state == "failed" and not (accounted.exit_code or accounted.signal):  # as by v0.0.38
        accounted = replace(accounted, exit_code=held.exit_code, signal=held.signal)
    if held.gpus and not accounted.gpus and accounted.start:  # the site does not account for GPUs
        return replace(accounted, resources={**held.resources, **accounted.resources}, gpus=held.gpus)
    return accounted
