"""Joins what the controller and accounting know of a job into one report."""

from collections.abc import Sequence

from otel_slurm.explain import words
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import JobReport, Report
from otel_slurm.explain.runs import accounted_runs, all_runs
from otel_slurm.explain.waiting import explain_waiting
from otel_slurm.model.job_records import JobId, JobRecord, PastRun
from otel_slurm.support.errors import AgentError
from otel_slurm.support.grouping import group_by

# Measuring a running job asks each of its nodes, which is too much for every task of an array.
_MOST_MEASURED = 5
_WAITING_STATES = ("pending", "requeued", "requeue_hold", "requeue_fed", "special_exit", "resv_del_hold")


def explain(wanted: JobId, lookup: Lookup) -> Report:
    records = lookup.records(wanted) or []
    found = lookup.past_runs(wanted)
    if not (records or found) and wanted.task is not None:
        found = lookup.past_runs_of_unstarted_task(wanted)
    past = group_by(sorted(found or (), key=_age), lambda past: past.run.id)
    if not records and not past:
        raise _not_found(wanted, lookup)
    measure = sum(record.job.spec.state == "running" for record in records) <= _MOST_MEASURED
    if not measure:
        lookup.note_unknown("use", f"more than {_MOST_MEASURED} tasks run; ask for one of them")
    jobs = [_held(record, wanted, past.pop(record.job.id, []), lookup, measure) for record in records]
    jobs += (_forgotten(runs, wanted, lookup) for runs in past.values())
    return Report(
        id=str(wanted), time=int(lookup.time), jobs=sorted(jobs, key=_order), unknown=lookup.unknown
    )


def _not_found(wanted: JobId, lookup: Lookup) -> AgentError:
    if "controller" in lookup.unknown:
        return AgentError(f"cannot look up job {wanted}: {lookup.unknown['controller']}")
    if "accounting" in lookup.unknown:
        return AgentError(
            f"the controller has no job {wanted} that you may see, "
            f"and accounting cannot tell of older jobs: {lookup.unknown['accounting']}"
        )
    return AgentError(f"there is no job {wanted}, or Slurm hides it from you")


def _age(past: PastRun) -> tuple[int, int]:
    return past.run.submit, past.run.end or 0


def _order(job: JobReport) -> tuple[int, int]:
    """An array's tasks by index, which is not the order of their own ids."""
    task = job.id.partition("_")[2]
    return int(task) if task.isdigit() else 2**32, job.job_id


def _held(
    record: JobRecord, wanted: JobId, past: Sequence[PastRun], lookup: Lookup, measure: bool
) -> JobReport:
    """A job that the controller still holds."""
    job, spec = record.job, record.job.spec
    one_task = wanted.task is not None  # it may share its record with other tasks
    job_id = str(wanted) if one_task else str(record.identity)
    for_commands = str(job.array_id) if "[" in job_id else job_id
    return JobReport(
        id=job_id,
        job_id=job.id,
        tasks=1 if one_task else job.tasks,
        name=record.identity.name,
        state=spec.state,
        user=spec.user,
        account=spec.account,
        partitions=list(spec.partitions),
        qos=list(spec.qos),
        submit=lookup.shown_time(job.submit),
        time_limit=spec.time_limit,
        resources=words.with_gpu_types(spec.resources, spec.gpus),
        waiting=explain_waiting(record, for_commands, lookup) if spec.state in _WAITING_STATES else None,
        runs=all_runs(record, [run for _, run in past], lookup, measure),
    )


def _forgotten(past: Sequence[PastRun], wanted: JobId, lookup: Lookup) -> JobReport:
    """A job that only accounting knows."""
    identity, last = past[-1]
    one_task = wanted.task is not None
    return JobReport(
        id=str(wanted if one_task else identity),
        job_id=last.id,
        tasks=1 if one_task else last.tasks,
        name=identity.name,
        state=last.state or "ended",
        user=last.user,
        account=last.account,
        partitions=[last.partition],
        qos=[last.qos],
        submit=lookup.shown_time(last.submit),
        time_limit=last.time_limit,
        resources=words.with_gpu_types(last.resources, last.gpus),
        runs=accounted_runs([run for _, run in past], lookup),
    )
