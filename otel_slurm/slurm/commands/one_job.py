"""Asks Slurm's commands about one job."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from otel_slurm.model.job_records import (
    Identity,
    JobId,
    JobRecord,
    PastRun,
    PendingJob,
    PendingJobs,
    RunningUse,
)
from otel_slurm.model.runs import Run, known_sum
from otel_slurm.model.scheduling import Bounds, JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.backend import Parsed, PollContext, parse_rows
from otel_slurm.slurm.clock import host_lead
from otel_slurm.slurm.commands import (
    accounted_names,
    assoc_mgr,
    cluster,
    job_list,
    job_options,
    running_use,
    squeue,
)
from otel_slurm.slurm.commands.backend import CommandBackend
from otel_slurm.slurm.commands.time_used import with_true_elapsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_ids import count_tasks
from otel_slurm.slurm.formats.job_options import output_path
from otel_slurm.slurm.formats.reasons import classify_reason
from otel_slurm.slurm.job_backend import NO_SUCH_JOB, OnAnotherCluster
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.text import one_line

Value = TypeVar("Value")

_DETAIL_FIELDS = ("HetJobID", "PriorityLong", "Dependency", "Name", "StdOut", "WorkDir")
_QUEUE_FIELDS = ("JobID", "ArrayTaskID", "Partition", "PriorityLong", "SubmitTime", "Reservation", "Reason")
_OPEN_STATES = ("pending", "running", "suspended", "revoked")


def records_command(*selection: str, federation: bool = True) -> tuple[str, ...]:
    *fields, elapsed = _layout(federation).fields
    return _squeue(selection, [*fields, *_DETAIL_FIELDS, elapsed])


def _layout(federation: bool = True) -> squeue.Layout:
    """The agent's own fields, with fresh delimiters."""
    return squeue.Layout.of_command(squeue.jobs_command(user_names=True, federation=federation))


def _squeue(selection: Sequence[str], fields: Sequence[str]) -> tuple[str, ...]:
    layout = _layout()
    ends = [layout.separator.decode()] * (len(fields) - 1) + [layout.row_end.decode().rstrip("\n")]
    columns = ",".join(f"{field}:0{end}" for field, end in zip(fields, ends, strict=True))
    return ("squeue", "--noheader", "--all", "--local", "--sort=i", *selection, "-O", columns)


def _parse_cells(reply: Reply, build: Callable[[dict[str, str]], Value | None]) -> Parsed[list[Value]]:
    layout = squeue.Layout.of(reply)

    def parse(row: bytes) -> Value | None:
        cells = row.decode(errors="replace").split(layout.separator.decode())
        return build(dict(zip(layout.fields, cells, strict=True)))

    return parse_rows(layout.rows(reply), parse)


def parse_records(reply: Reply, now: float) -> Parsed[list[JobRecord]]:
    listed = job_list.parse_jobs(reply, now)
    jobs = {job.id: job for job in listed.value}

    def build(cells: dict[str, str]) -> JobRecord | None:
        if not (job := jobs.get(values.count(cells["JobID"]))):
            if cells["State"] == "REVOKED" and not jobs:
                raise OnAnotherCluster(cells.get("SiblingsActive"))
            return None
        leader = values.optional_count(cells.get("HetJobID")) or None
        identity = Identity(
            job.id, job.array_id, values.name(cells["ArrayTaskID"]), leader, cells.get("Name")
        )
        return JobRecord(
            job=job,
            identity=identity,
            uid=values.optional_count(cells["UserID"]),
            reason_text=cells["Reason"],
            priority=values.optional_count(cells.get("PriorityLong")),
            dependency=values.name(cells["Dependency"]) if "Dependency" in cells else None,
            output=output_path(cells.get("StdOut", ""), cells.get("WorkDir", ""), identity, job.spec.user),
        )

    records = _parse_cells(reply, build)
    return Parsed(records.value, records.shortfalls | listed.shortfalls)


def _pending_job(cells: dict[str, str]) -> PendingJob | None:
    if cells.get("State", "PENDING") != "PENDING":
        return None
    tasks = values.name(cells["ArrayTaskID"])
    return PendingJob(
        values.count(cells["JobID"]),
        count_tasks(tasks)[0] if tasks else 1,
        values.names(cells["Partition"]),
        *classify_reason(cells["Reason"]),
        values.optional_count(cells.get("PriorityLong")),
        values.timestamp(cells["SubmitTime"]),
        values.name(cells.get("Reservation")),
    )


def _identity_of(run: Run) -> Identity:
    return Identity(run.id, run.array_id, "" if run.array_task is None else str(run.array_task))


class CommandJobBackend(CommandBackend):
    def records(self, number: int, poll: PollContext) -> Parsed[list[JobRecord]]:
        lead_before = host_lead()
        selection = ("--states=all", f"--jobs={number}")  # for a single id, squeue asks for that job alone
        try:
            reply = self._ask_squeue(records_command(*selection), poll)
        except SourceError as error:
            if NO_SUCH_JOB in str(error):
                return Parsed([])
            raise
        found = parse_records(reply, poll.now)
        if reply.body and not found.value:  # a pending copy, which the metrics leave to another cluster
            reply = self._ask_squeue(records_command(*selection, federation=False), poll)
            found = parse_records(reply, poll.now)
        jobs = with_true_elapsed([record.job for record in found.value], poll, lead_before)
        records = [replace(record, job=job) for record, job in zip(found.value, jobs, strict=True)]
        return Parsed(records, found.shortfalls)

    def options(self, number: int, names: Mapping[int, str], poll: PollContext) -> dict[int, JobOptions]:
        return job_options.parse_options(self._ask("job_options", job_options.command(number), poll), names)

    def past_runs(self, job: JobId, poll: PollContext) -> Parsed[list[PastRun]]:
        version = self._sacct_version(poll)
        ended = self._database.runs_of_job(job, version, poll)
        outlines: list[PastRun] = []
        with contextlib.suppress(NotOffered):  # by a recording
            outlines = accounted_names.parse(
                self._ask("accounted_names", accounted_names.command(job, version), poll)
            )
        by_run = {(outline.run.id, outline.run.submit): outline for outline in outlines}
        found = [
            by_run.pop((run.id, run.submit), PastRun(_identity_of(run), run))._replace(run=run)
            for run in ended.value
        ]
        found += (outline for outline in by_run.values() if outline.run.state in _OPEN_STATES)
        return Parsed(found, ended.shortfalls)

    def pending_jobs(self, poll: PollContext) -> PendingJobs:
        found = _parse_cells(
            self._ask_squeue(_squeue(["--states=PENDING"], _QUEUE_FIELDS), poll), _pending_job
        )
        is_hidden = "jobs" in self.read("config", poll).value.hidden
        return PendingJobs(found.value, complete=not (is_hidden or found.shortfalls))

    def partition_rules(self, poll: PollContext) -> list[PartitionRules]:
        return job_options.parse_partition_rules(self._ask("partitions", cluster.PARTITIONS, poll))

    def qos_rules(self, poll: PollContext) -> dict[str, QosRules]:
        return job_options.parse_qos_rules(self._ask("qos_rules", job_options.QOS_RULES, poll))

    def scheduler_settings(self, poll: PollContext) -> SchedulerSettings:
        return job_options.parse_scheduler_settings(self._ask("config", cluster.CONFIG, poll))

    def bounds(self, record: JobRecord, pool: PartitionRules, with_use: bool, poll: PollContext) -> Bounds:
        spec = replace(record.job.spec, partitions=(pool.name,))
        qos = list(filter(None, [*spec.qos, pool.qos]))
        reply = self._ask("limits", assoc_mgr.job_command(spec.user, qos), poll)
        return assoc_mgr.parse_job_limits(reply, spec, record.uid, qos)

    def running_use(self, job_id: int, poll: PollContext) -> RunningUse | None:
        try:
            parsed = running_use.measure(self._ask, {job_id: str(job_id)}, poll)
        except running_use.NothingMeasured:
            return None
        if problem := parsed.shortfalls.get("usage_partial") or parsed.shortfalls.get("bad_rows"):
            raise SourceError(problem)
        if not (steps := [step for step in parsed.value if step.job_id == job_id]):
            return None
        cpu_time = (
            None if parsed.shortfalls.get("usage_lacks_steps") else known_sum(step.cpu_time for step in steps)
        )
        return RunningUse(cpu_time, known_sum(step.memory for step in steps))

    def _sacct_version(self, poll: PollContext) -> str | None:
        """It decides which columns there are. The controller would know too, but may be down."""
        try:
            return self._ask("sacct_version", ("sacct", "--version"), poll).text.strip().rpartition(" ")[2]
        except NotOffered:
            return None

    def _ask_squeue(self, request: tuple[str, ...], poll: PollContext) -> Reply:
        reply = self._ask("job_details", request, poll)
        if "Invalid job format" in reply.stderr:  # squeue exits 0 all the same
            raise SourceError(f"squeue failed: {one_line(reply.stderr)}")
        return reply
