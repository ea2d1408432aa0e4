"""Asks slurmrestd about one job."""

import contextlib
from collections.abc import Sequence
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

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
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.formats.limits import limits_of_job
from otel_slurm.slurm.job_backend import NO_SUCH_JOB
from otel_slurm.slurm.rest import accounting, fields, job_runs, jobs, limit_use, limits
from otel_slurm.slurm.rest.backend import RestBackend
from otel_slurm.slurm.rest.fields import Number, decode_rows
from otel_slurm.slurm.rest.replies import rows
from otel_slurm.support.errors import NotOffered, SourceError


class _Details(Struct):
    job_id: Number
    array_task_string: str | None = None
    dependency: str | None = None
    het_job_id: Number = None
    name: str | None = None
    priority: Number = None
    required_nodes: str | None = None
    state_description: str | None = None
    state_reason: str | None = None
    user_id: Number = None


def parse_records(found: list[msgspec.Raw], now: float) -> list[JobRecord]:
    parsed = {job.id: job for job in jobs.parse_jobs(found, now).value}

    def build(details: _Details) -> JobRecord | None:
        if not (job := parsed.get(fields.required(details.job_id, "job_id"))):
            return None
        tasks = details.array_task_string or ("" if job.array_task is None else str(job.array_task))
        leader = fields.integer(details.het_job_id) or None
        return JobRecord(
            job=job,
            identity=Identity(job.id, job.array_id, tasks, leader, details.name),
            uid=fields.integer(details.user_id),
            reason_text=details.state_description or details.state_reason or "",
            priority=fields.integer(details.priority),
            dependency=details.dependency,
            required_nodes=details.required_nodes or "",
        )

    return decode_rows(found, _Details, build).value


def _queued_job(record: JobRecord) -> QueuedJob:
    job, spec = record.job, record.job.spec
    return QueuedJob(job.id, job.tasks, spec.partitions, spec.reason, spec.cause, record.priority, job.submit)


class RestJobBackend(RestBackend):
    def records(self, number: int, poll: PollContext) -> list[JobRecord]:
        try:
            found = rows(self._api.get("jobs", f"/slurm/{{}}/job/{number}", poll).jobs, "jobs")
        except SourceError as error:
            if NO_SUCH_JOB in str(error):
                return []
            raise
        self._cluster_of_jobs = jobs.cluster_of(found) or self._cluster_of_jobs
        return parse_records(found, poll.now)

    def past_runs(self, job: JobId, poll: PollContext) -> list[PastRun]:
        envelope = self._from_database("accounting", accounting.job_path(str(job)), poll)
        past = job_runs.parse_past_runs(envelope, self.cluster_name())
        runs = self._with_use(Parsed([run for _, run in past]), poll).value
        return [PastRun(identity, run) for (identity, _), run in zip(past, runs, strict=True)]

    def queue(self, partitions: Sequence[str], poll: PollContext) -> Queue:
        records, complete = self._all_records(poll)
        pending = [_queued_job(record) for record in records if record.job.spec.state == "pending"]
        return Queue(pending, complete)

    def binding_limits(self, record: JobRecord, poll: PollContext) -> list[Limit]:
        spec = record.job.spec
        partition_qos: dict[str, str] = {}
        with contextlib.suppress(SourceError, NotOffered):  # PrivateData may hide the partitions
            partition_qos = limits.parse_partition_qos(self._get_partitions(poll)).value
        qos = [*spec.qos, *(partition_qos[name] for name in spec.partitions if name in partition_qos)]
        path = "/slurmdb/{}/associations?" + urlencode({"cluster": self.cluster_name() or ""})
        associations = limits.parse_associations(self._from_database("associations", path, poll)).value
        classes = limits.parse_qos(self._from_database("qos", "/slurmdb/{}/qos", poll)).value
        found = [
            *limits_of_job(spec, associations),
            *(limit for name, of_qos in classes.items() if name in qos for limit in of_qos),
        ]
        try:
            records, complete = self._all_records(poll)
        except SourceError:  # the limits are worth showing without their use
            return found
        all_jobs = [other.job for other in records]
        sees_own_jobs = any(other.job.id == record.job.id for other in records)
        return [
            limit_use.with_use_for_job(limit, spec, all_jobs, associations, partition_qos)
            if complete or (sees_own_jobs and _is_per_user(limit))
            else limit
            for limit in found
        ]

    def running_use(self, job_id: int, poll: PollContext) -> RunningUse | None:
        raise NotOffered("slurmrestd does not have the use of a running job")

    def _all_records(self, poll: PollContext) -> tuple[list[JobRecord], bool]:
        """slurmrestd cannot select jobs. Also whether the list is known to hide none."""
        records = parse_records(rows(self._guard.ask_for_jobs(poll).jobs, "jobs"), poll.now)
        hidden = self.read("config", poll).value.hidden
        if hidden is not None and "jobs" not in hidden:
            return records, True
        return records, len({record.uid for record in records}) > 1


def _is_per_user(limit: Limit) -> bool:
    return limit.scope == "user" or limit.name.endswith("PU")
