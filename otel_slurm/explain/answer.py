"""Joins what the controller and accounting know of a job into one report."""

from collections.abc import Sequence

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import JobReport, Report
from otel_slurm.explain.runs import all_runs, run_reports
from otel_slurm.explain.todays_runs import todays_runs
from otel_slurm.explain.waiting import explain_waiting
from otel_slurm.model import words
from otel_slurm.model.job_records import JobId, JobRecord, PastRun
from otel_slurm.model.runs import Run
from otel_slurm.slurm.job_backend import FIRST_FEDERATED_ID
from otel_slurm.support.errors import AgentError

# Measuring a job asks each of its nodes, or a store, which is too much for every task of an array.
_MOST_MEASURED = 5
_WAITING_STATES = ("pending", "requeued", "requeue_hold", "requeue_fed", "special_exit", "resv_del_hold")


def explain(wanted: JobId, lookup: Lookup) -> Report:
    records = lookup.records(wanted) or []
    found = lookup.past_runs(wanted)
    if not (records or found) and wanted.task is not None:
        found = lookup.past_runs_of_unstarted_task(wanted)
    past = todays_runs(wanted.number, lookup.records(JobId(wanted.number)) or [], found or ())
    is_elsewhere = lookup.elsewhere or any(runs[-1].run.state == "revoked" for runs in past.values())
    if not records and (is_elsewhere or not past):
        raise _not_found(wanted, lookup, is_revoked=bool(past))
    if not records and not any(runs[-1].run.end for runs in past.values()) and _may_be_hidden(lookup):
        raise AgentError(
            f"the controller shows you no job {wanted}, and accounting has no end for it: "
            "Slurm hides it from you, or its end was never recorded"
        )
    measure = sum(record.job.spec.state == "running" for record in records) <= _MOST_MEASURED
    if not measure:
        lookup.note_unknown("use", f"more than {_MOST_MEASURED} tasks run; ask for one of them")
    ask_store = len({*past, *(record.job.id for record in records)}) <= _MOST_MEASURED
    if lookup.has_store and not ask_store:
        lookup.note_unknown("store", f"the job has more than {_MOST_MEASURED} parts; ask for one of them")
    jobs = [_held(r, wanted, past.pop(r.job.id, []), lookup, measure, ask_store) for r in records]
    jobs += (_forgotten(runs, wanted, lookup, ask_store) for runs in past.values())
    return Report(
        id=str(wanted), time=int(lookup.time), jobs=sorted(jobs, key=_order), unknown=lookup.unknown
    )


def _not_found(wanted: JobId, lookup: Lookup, is_revoked: bool) -> AgentError:
    if lookup.elsewhere or is_revoked:
        where = lookup.elsewhere or "it went to another cluster of the federation; ask there"
        return AgentError(f"job {wanted} is not on this cluster: {where}")
    if "controller" in lookup.unknown:
        return AgentError(f"cannot look up job {wanted}: {lookup.unknown['controller']}")
    if "accounting" in lookup.unknown:
        return AgentError(
            f"the controller has no job {wanted} that you may see, "
            f"and accounting cannot tell of older jobs: {lookup.unknown['accounting']}"
        )
    if wanted.number >= FIRST_FEDERATED_ID:
        return AgentError(f"this cluster shows you no job {wanted}; another of its federation may have it")
    return AgentError(f"there is no job {wanted}, or Slurm hides it from you")


def _may_be_hidden(lookup: Lookup) -> bool:
    """PrivateData in slurm.conf hides a job that slurmdbd, which has its own setting, may still show."""
    if "controller" in lookup.unknown:
        return False
    pending = lookup.pending_jobs()
    return pending is not None and not pending.complete


def _order(job: JobReport) -> tuple[int, int]:
    """An array's tasks by index, which is not the order of their own ids."""
    task = job.id.partition("_")[2]
    return int(task) if task.isdigit() else 2**32, job.job_id


def _held(
    record: JobRecord, wanted: JobId, past: Sequence[PastRun], lookup: Lookup, measure: bool, ask_store: bool
) -> JobReport:
    """A job that the controller still holds."""
    job, spec = record.job, record.job.spec
    one_task = wanted.task is not None  # it may share its record with other tasks
    job_id = str(wanted) if one_task else str(record.identity)
    for_commands = str(job.array_id) if "[" in job_id else job_id
    runs = all_runs(record, [one.run for one in past if one.run.end], lookup, measure)
    options = lookup.options(record) if spec.finished and runs[-1].start else None
    reports = run_reports(runs, options.memory_per if options else "", lookup, ask_store)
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
        output=record.output if reports else None,
        cancelled_by=runs[-1].cancelled_by,
        waited=_waited_in_vain(runs[-1]),
        waiting=explain_waiting(record, for_commands, reports, lookup)
        if spec.state in _WAITING_STATES
        else None,
        runs=reports,
    )


def _forgotten(past: Sequence[PastRun], wanted: JobId, lookup: Lookup, ask_store: bool) -> JobReport:
    """A job that only accounting knows."""
    identity, last, output, memory_per = past[-1]
    one_task = wanted.task is not None
    return JobReport(
        id=str(wanted if one_task else identity),
        job_id=last.id,
        tasks=1 if one_task else last.tasks,
        name=identity.name,
        state=(last.state or "ended") if last.end else "unknown",
        user=last.user,
        account=last.account,
        partitions=[last.partition],
        qos=[last.qos],
        submit=lookup.shown_time(last.submit),
        time_limit=last.time_limit,
        resources=words.with_gpu_types(last.resources, last.gpus),
        output=output if any(one.run.start for one in past) else None,
        cancelled_by=last.cancelled_by,
        waited=_waited_in_vain(last),
        note=None if last.end else _about_open_record(last, lookup),
        runs=run_reports([one.run for one in past if one.run.end], memory_per, lookup, ask_store),
    )


def _waited_in_vain(run: Run) -> int | None:
    """From its submission to the end of a job that never started."""
    return max(0, run.end - run.submit) if run.end and run.submit and not run.start else None


def _about_open_record(run: Run, lookup: Lookup) -> str:
    since = f" on {run.nodes} since {words.moment(run.start)}" if run.start else ""
    said = f"Accounting has it as {run.state}{since}"
    if "controller" in lookup.unknown:
        return f"{said}, and the controller could not be asked."
    return (
        f"{said}, but the controller has no such job, so its end was never recorded. "
        "`sacctmgr show runawayjobs` lets an administrator close the record."
    )
