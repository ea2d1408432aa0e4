"""Asks slurmrestd about one job."""

import contextlib
from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import (
    Identity,
    JobId,
    JobRecord,
    PastRun,
    PendingJob,
    PendingJobs,
    RunningUse,
)
from otel_slurm.model.scheduling import Bounds, JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.formats.job_options import output_path
from otel_slurm.slurm.formats.limits import bounds_of_job
from otel_slurm.slurm.job_backend import FIRST_FEDERATED_ID, NO_SUCH_JOB, OnAnotherCluster
from otel_slurm.slurm.rest import accounting, fields, job_options, job_runs, jobs, limit_use, limits
from otel_slurm.slurm.rest.backend import RestBackend
from otel_slurm.slurm.rest.fields import Number, Words, decode_object, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.errors import NotOffered, SourceError


class _Details(Struct):
    job_id: Number
    array_task_string: str | None = None
    dependency: str | None = None
    het_job_id: Number = None
    name: str | None = None
    priority: Number = None
    batch_flag: bool = False
    current_working_directory: str | None = None
    federation_siblings_active: str | None = None
    job_state: Words = None
    standard_output: str | None = None
    state_description: str | None = None
    state_reason: str | None = None
    user_id: Number = None


def parse_records(found: list[msgspec.Raw], now: float) -> Parsed[list[JobRecord]]:
    listed = jobs.parse_jobs(found, now, all_copies=True)
    parsed = {job.id: job for job in listed.value}

    def build(details: _Details) -> JobRecord | None:
        if not (job := parsed.get(fields.required(details.job_id, "job_id"))):
            if jobs.shown_state(details.job_state) == "REVOKED" and not parsed:
                raise OnAnotherCluster(details.federation_siblings_active)
            return None
        tasks = details.array_task_string or ("" if job.array_task is None else str(job.array_task))
        leader = fields.integer(details.het_job_id) or None
        identity = Identity(job.id, job.array_id, tasks, leader, details.name)
        usual_output = ("slurm-%A_%a.out" if job.array_id else "slurm-%j.out") if details.batch_flag else ""
        folder = details.current_working_directory or ""
        return JobRecord(
            job=job,
            identity=identity,
            uid=fields.integer(details.user_id),
            reason_text=details.state_description or details.state_reason or "",
            priority=fields.integer(details.priority),
            dependency=details.dependency,
            output=output_path(details.standard_output or usual_output, folder, identity, job.spec.user),
        )

    records = decode_rows(found, _Details, build)
    return Parsed(records.value, records.shortfalls | listed.shortfalls)


def _pending_job(record: JobRecord) -> PendingJob:
    job, spec = record.job, record.job.spec
    return PendingJob(
        job.id,
        job.tasks,
        spec.partitions,
        spec.reason,
        spec.cause,
        record.priority,
        job.submit,
        spec.reservation,
    )


class RestJobBackend(RestBackend):
    # The list of all jobs is costly, and one answer may need it several times.
    _listed: tuple[list[JobRecord], bool] | None = None

    def records(self, number: int, poll: PollContext) -> Parsed[list[JobRecord]]:
        found = self._rows_of(number, poll)
        self._cluster_of_jobs = jobs.cluster_of(found) or self._cluster_of_jobs
        return parse_records(found, poll.now)

    def options(self, number: int, names: Mapping[int, str], poll: PollContext) -> dict[int, JobOptions]:
        return job_options.parse_options(self._rows_of(number, poll))

    def past_runs(self, job: JobId, poll: PollContext) -> Parsed[list[PastRun]]:
        envelope = self._from_database("accounting", accounting.job_path(str(job)), poll)
        past = job_runs.parse_past_runs(envelope, self.cluster_name())
        ended = [one for one in past.value if one.run.end]
        measured = self._with_use(Parsed([one.run for one in ended]), poll)
        found = [one._replace(run=run) for one, run in zip(ended, measured.value, strict=True)]
        found += (one for one in past.value if not one.run.end)
        return Parsed(found, measured.shortfalls | past.shortfalls)

    def pending_jobs(self, poll: PollContext) -> PendingJobs:
        records, complete = self._all_records(poll)
        pending = [_pending_job(record) for record in records if record.job.spec.state == "pending"]
        return PendingJobs(pending, complete)

    def partition_rules(self, poll: PollContext) -> list[PartitionRules]:
        return job_options.parse_partition_rules(self._get_partitions(poll))

    def qos_rules(self, poll: PollContext) -> dict[str, QosRules]:
        return job_options.parse_qos_rules(self._qos(poll))

    def scheduler_settings(self, poll: PollContext) -> SchedulerSettings:
        conf = self._api.get("config", "/slurm/{}/conf", poll, since=45, optional=True)
        return job_options.parse_scheduler_settings(conf)

    def bounds(self, record: JobRecord, pool: PartitionRules, with_use: bool, poll: PollContext) -> Bounds:
        spec = replace(record.job.spec, partitions=(pool.name,))
        path = "/slurmdb/{}/associations?" + urlencode({"cluster": self.cluster_name() or ""})
        associations = limits.parse_associations(self._from_database("associations", path, poll)).value
        classes = limits.parse_qos(self._qos(poll)).value
        of_qos = (limit for name in classes if name in (*spec.qos, pool.qos) for limit in classes[name])
        bounds = bounds_of_job(spec, associations, of_qos)
        if not (with_use and bounds.limits):
            return bounds
        partition_qos: dict[str, str] = {}
        with contextlib.suppress(SourceError, NotOffered):  # PrivateData may hide the partitions
            partition_qos = limits.parse_partition_qos(self._get_partitions(poll)).value
        try:
            records, complete = self._all_records(poll)
        except SourceError:  # the limits are worth showing without their use
            return bounds
        all_jobs = [other.job for other in records]
        sees_own_jobs = any(other.job.id == record.job.id for other in records)
        used = [
            limit_use.with_use_for_job(limit, spec, all_jobs, associations, partition_qos)
            if complete or (sees_own_jobs and _is_per_user(limit))
            else limit
            for limit in bounds.limits
        ]
        return bounds._replace(limits=used)

    def running_use(self, job_id: int, poll: PollContext) -> RunningUse | None:
        raise NotOffered("slurmrestd does not have the use of a running job")

    def _rows_of(self, number: int, poll: PollContext) -> list[msgspec.Raw]:
        """In a federation, a job that a sibling submitted or runs is only in the whole list."""
        is_federated = number >= FIRST_FEDERATED_ID
        try:
            found = rows(self._api.jobs(poll, f"job/{number}").jobs, "jobs")
        except SourceError as error:
            if not (is_federated or NO_SUCH_JOB in str(error)):
                raise
            found = []
        if found or not is_federated:
            return found
        listed = rows(self._guard.ask_for_jobs(poll).jobs, "jobs")
        return [
            row for row in listed if fields.integer(decode_object(row, jobs.JobName, "job").job_id) == number
        ]

    def _qos(self, poll: PollContext) -> Envelope:
        return self._from_database("qos", "/slurmdb/{}/qos", poll)

    def _all_records(self, poll: PollContext) -> tuple[list[JobRecord], bool]:
        """slurmrestd cannot select jobs. Also whether the list is known to hide none."""
        if self._listed is None:
            found = parse_records(rows(self._guard.ask_for_jobs(poll).jobs, "jobs"), poll.now)
            hidden = self.read("config", poll).value.hidden
            shows_all = hidden is not None and "jobs" not in hidden
            shows_others = len({record.uid for record in found.value}) > 1
            self._listed = found.value, (shows_all or shows_others) and "bad_rows" not in found.shortfalls
        return self._listed


def _is_per_user(limit: Limit) -> bool:
    return limit.scope == "user" or limit.name.endswith("PU")
