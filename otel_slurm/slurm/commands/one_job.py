"""Asks Slurm's commands about one job."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import (
    Identity,
    JobId,
    JobRecord,
    PastRun,
    Queue,
    QueuedJob,
    RunningUse,
)
from otel_slurm.model.runs import Run, known_sum
from otel_slurm.slurm.backend import PollContext, parse_rows
from otel_slurm.slurm.clock import host_lead
from otel_slurm.slurm.commands import (
    accounted_names,
    assoc_mgr,
    cluster,
    job_list,
    running_use,
    squeue,
)
from otel_slurm.slurm.commands.backend import CommandBackend
from otel_slurm.slurm.commands.records import key_values
from otel_slurm.slurm.commands.time_used import with_true_elapsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.arrays import count_tasks
from otel_slurm.slurm.formats.reasons import classify_reason
from otel_slurm.slurm.job_backend import NO_SUCH_JOB
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.text import one_line

Value = TypeVar("Value")

_DETAIL_FIELDS = ("HetJobID", "PriorityLong", "Dependency", "Name")
_QUEUE_FIELDS = ("JobID", "ArrayTaskID", "Partition", "PriorityLong", "SubmitTime", "Reason")


def records_command(*selection: str) -> tuple[str, ...]:
    *fields, elapsed = _layout().fields
    return _squeue(selection, [*fields, *_DETAIL_FIELDS, elapsed])


def _layout() -> squeue.Layout:
    """The agent's own fields, with fresh delimiters."""
    return squeue.Layout.of_command(squeue.jobs_command(user_names=True))


def _squeue(selection: Sequence[str], fields: Sequence[str]) -> tuple[str, ...]:
    layout = _layout()
    ends = [layout.separator.decode()] * (len(fields) - 1) + [layout.row_end.decode().rstrip("\n")]
    columns = ",".join(f"{field}:0{end}" for field, end in zip(fields, ends, strict=True))
    return ("squeue", "--noheader", "--all", "--local", "--sort=i", *selection, "-O", columns)


def _parse_cells(reply: Reply, build: Callable[[dict[str, str]], Value | None]) -> list[Value]:
    layout = squeue.Layout.of(reply)

    def parse(row: bytes) -> Value | None:
        cells = row.decode(errors="replace").split(layout.separator.decode())
        return build(dict(zip(layout.fields, cells, strict=True)))

    return parse_rows(layout.rows(reply), parse).value


def parse_records(reply: Reply, now: float) -> list[JobRecord]:
    jobs = {job.id: job for job in job_list.parse_jobs(reply, now).value}

    def build(cells: dict[str, str]) -> JobRecord | None:
        if not (job := jobs.get(values.count(cells["JobID"]))):
            return None
        tasks, leader = (
            values.name(cells["ArrayTaskID"]),
            values.optional_count(cells.get("HetJobID")) or None,
        )
        return JobRecord(
            job=job,
            identity=Identity(job.id, job.array_id, tasks, leader, cells.get("Name")),
            uid=values.optional_count(cells["UserID"]),
            reason_text=cells["Reason"],
            priority=values.optional_count(cells.get("PriorityLong")),
            dependency=values.name(cells["Dependency"]) if "Dependency" in cells else None,
            required_nodes=values.name(cells.get("ReqNodes")),
        )

    return _parse_cells(reply, build)


def _queued_job(cells: dict[str, str]) -> QueuedJob | None:
    if cells.get("State", "PENDING") != "PENDING":
        return None
    tasks = values.name(cells["ArrayTaskID"])
    return QueuedJob(
        values.count(cells["JobID"]),
        count_tasks(tasks)[0] if tasks else 1,
        values.names(cells["Partition"]),
        *classify_reason(cells["Reason"]),
        values.optional_count(cells.get("PriorityLong")),
        values.timestamp(cells["SubmitTime"]),
    )


def _partition_qos(reply: Reply, partitions: Sequence[str]) -> list[str]:
    """`reply` is that of `scontrol show partition`."""
    records = map(key_values, reply.text.splitlines())
    names = [record.get("QoS", "N/A") for record in records if record.get("PartitionName") in partitions]
    return [name for name in names if name != "N/A"]


def _identity_of(run: Run) -> Identity:
    return Identity(run.id, run.array_id, "" if run.array_task is None else str(run.array_task))


class CommandJobBackend(CommandBackend):
    def records(self, number: int, poll: PollContext) -> list[JobRecord]:
        lead_before = host_lead()
        try:
            # For a single id, squeue asks the controller for that job alone.
            reply = self._ask_squeue(records_command("--states=all", f"--jobs={number}"), poll)
        except SourceError as error:
            if NO_SUCH_JOB in str(error):
                return []
            raise
        records = parse_records(reply, poll.now)
        jobs = with_true_elapsed([record.job for record in records], poll, lead_before)
        return [replace(record, job=job) for record, job in zip(records, jobs, strict=True)]

    def past_runs(self, job: JobId, poll: PollContext) -> list[PastRun]:
        runs = self._database.runs_of_job(job, self._sacct_version(poll), poll).value
        identities: dict[int, Identity] = {}
        if runs:
            with contextlib.suppress(NotOffered):
                identities = accounted_names.parse(
                    self._ask("accounted_names", accounted_names.command(job), poll)
                )
        return [PastRun(identities.get(run.id) or _identity_of(run), run) for run in runs]

    def queue(self, partitions: Sequence[str], poll: PollContext) -> Queue:
        request = _squeue(("--states=PENDING", f"--partition={','.join(partitions)}"), _QUEUE_FIELDS)
        jobs = _parse_cells(self._ask_squeue(request, poll), _queued_job)
        return Queue(jobs, complete="jobs" not in self.read("config", poll).value.hidden)

    def binding_limits(self, record: JobRecord, poll: PollContext) -> list[Limit]:
        spec = record.job.spec
        qos = list(spec.qos)
        with contextlib.suppress(SourceError, NotOffered):  # PrivateData may hide the partitions
            qos += _partition_qos(self._ask("partitions", cluster.PARTITIONS, poll), spec.partitions)
        reply = self._ask("limits", assoc_mgr.job_command(spec.user, qos), poll)
        return assoc_mgr.parse_job_limits(reply, record, qos)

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
