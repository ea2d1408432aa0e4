"""Reads slurmrestd's jobs."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from otel_slurm.model.jobs import FINISHED_STATES, JOB_FLAGS, Job, JobSpec, Placement
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.gres import count_devices
from otel_slurm.slurm.formats.job_fields import Federation, job_spec, placement_of, start_time
from otel_slurm.slurm.formats.job_ids import TRUNCATED_REMEDY, count_tasks
from otel_slurm.slurm.formats.tres import Devices, Request, job_resources, sockets_per_node
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import ExitCode, Number, Words, decode_rows

_BASE_STATES = ("pending", "running", "suspended", *FINISHED_STATES)


class RestJob(Struct):
    job_id: Number
    job_state: Words
    account: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    cluster: str | None = None
    eligible_time: Number = None
    end_time: Number = None
    exit_code: ExitCode = None
    features: str | None = None
    federation_origin: str | None = None
    federation_siblings_active: str | None = None
    federation_siblings_viable: str | None = None
    flags: Words = None
    gres_detail: tuple[str | None, ...] | None = None  # None for a node on which it has no devices
    licenses: str | None = None
    max_nodes: Number = None
    memory_per_cpu: Number = None
    memory_per_node: Number | UnsetType = UNSET
    memory_per_tres: str | None = None
    node_count: Number = None
    nodes: str | None = None
    partition: str | None = None
    pre_sus_time: Number = None
    qos: str | None = None
    required_nodes: str | None = None
    restart_cnt: Number = None
    resv_name: str | None = None
    shared: Words | int = None
    sockets_per_node: Number = None
    start_time: Number = None
    state_description: str | None = None
    state_reason: str | None = None
    submit_time: Number = None
    suspend_time: Number = None
    tasks: Number = None
    tasks_per_tres: Number = None
    time_limit: Number = None
    tres_alloc_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None
    tres_req_str: str | None = None
    user_id: Number = None
    user_name: str | None = None


class JobName(Struct):
    job_id: Number
    name: str | None = None


class JobCluster(Struct):
    cluster: str | None = None


def parse_jobs(rows: list[msgspec.Raw], now: float, all_copies: bool = False) -> Parsed[list[Job]]:
    """`all_copies` keeps the pending jobs that the metrics leave to another cluster of a federation."""
    specs: dict[tuple[Any, ...], JobSpec | None] = {}
    truncated = False

    def build(job: RestJob) -> Job | None:
        nonlocal truncated
        if all_copies and shown_state(job.job_state) == "PENDING":
            job.federation_siblings_viable = None
        spec = _spec(job, specs)
        if spec is None:
            return None
        tasks, cut = count_tasks(job.array_task_string) if job.array_task_string else (1, False)
        truncated |= cut
        return Job(
            fields.required(job.job_id, "job_id"),
            spec,
            tasks,
            fields.integer(job.array_job_id) or None,
            fields.timestamp(job.submit_time),
            fields.timestamp(job.eligible_time),
            start_time(
                fields.timestamp(job.start_time), spec.state == "pending" and spec.cause != "deferred", now
            ),
            _elapsed(job, spec, int(now)),
            job.nodes or "",
            fields.timestamp(job.end_time) if spec.finished else None,
            fields.integer(job.array_task_id) if fields.integer(job.array_job_id) else None,
        )

    parsed = decode_rows(rows, RestJob, build)
    if truncated:
        parsed.shortfalls["truncated_array"] = TRUNCATED_REMEDY
    return parsed


def parse_job_names(rows: list[msgspec.Raw]) -> Parsed[list[tuple[int, str]]]:
    return decode_rows(rows, JobName, lambda job: (fields.required(job.job_id, "job_id"), job.name or ""))


def cluster_of(rows: list[msgspec.Raw]) -> str | None:
    """Before v0.0.40 only the jobs name their cluster."""
    try:
        return msgspec.json.decode(rows[0], type=JobCluster).cluster if rows else None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def shown_state(state: Words) -> str:
    """The one word that squeue would print."""
    given = [word.lower() for word in fields.words(state)]
    if not given:
        raise ValueError("a job has no state")
    return next((word for word in (*JOB_FLAGS, *_BASE_STATES) if word in given), given[0]).upper()


def _spec(job: RestJob, known: dict[tuple[Any, ...], JobSpec | None]) -> JobSpec | None:
    tres = job.tres_alloc_str or job.tres_req_str or ""
    request = Request(
        tres,
        job.tres_per_job or "",
        job.tres_per_node or "",
        job.tres_per_socket or "",
        job.tres_per_task or "",
        fields.integer(job.node_count) or 1,
        sockets_per_node(fields.integer(job.sockets_per_node)),
        fields.integer(job.tasks) or 1,
        job.licenses or "",
        fields.integer(job.tasks_per_tres) or 0,
    )
    held: Devices = Counter()
    if job.tres_alloc_str:
        for detail in filter(None, job.gres_detail or ()):
            held.update({key: n for key, n in count_devices(detail).items() if key[0] == "gpu"})
    given: dict[str, Any] = {
        "state": shown_state(job.job_state),
        "partition": job.partition or "",
        "account": job.account or "",
        "qos": job.qos or "",
        "user": job.user_name or "",
        "uid": fields.integer(job.user_id),
        "reason": job.state_description or job.state_reason or "",
        "time_limit": fields.minutes(job.time_limit),
        "restarts": fields.integer(job.restart_cnt) or 0,
        "constraints": job.features or "",
        "reservation": job.resv_name or "",
        "cron": None if job.flags is None else "CRON_JOB" in fields.words(job.flags),
        "exit": fields.exit_status(job.exit_code),
        "sharing": _sharing(job),
        "placement": _placement(job, request),
        "federation": Federation(
            job.cluster or "",
            job.federation_origin or "",
            job.federation_siblings_viable or "",
            job.federation_siblings_active or "",
        ),
    }
    key = (request, *held.items(), *given.values())
    if key not in known:
        known[key] = job_spec(resources=job_resources(request, tuple(held.items())), **given)
    return known[key]


def _sharing(job: RestJob) -> str:
    shared = set() if isinstance(job.shared, int) else set(fields.words(job.shared))
    if shared & {"none", "topo"}:
        return "exclusive"
    return "oversubscribe" if shared & {"shared", "oversubscribe"} else ""


def _placement(job: RestJob, request: Request) -> Placement:
    per_cpu = fields.integer(job.memory_per_cpu)
    # For --mem=0 some versions give 0, and others leave both unset.
    per_node = None if job.memory_per_node is UNSET else fields.integer(job.memory_per_node) or 0
    return placement_of(
        request,
        fields.integer(job.max_nodes) or 1,
        job.required_nodes or "",
        values.mebibytes(per_cpu or per_node),
        "cpu" if per_cpu else "node",
        job.memory_per_tres or "",
    )


def _elapsed(job: RestJob, spec: JobSpec, now: int) -> int:
    start, resumed = fields.timestamp(job.start_time), fields.timestamp(job.suspend_time)
    before_suspension = fields.integer(job.pre_sus_time) or 0
    if spec.state == "pending" or start is None:
        return 0
    if spec.state == "suspended":
        return before_suspension
    end = fields.timestamp(job.end_time) or now
    if not spec.finished:
        end = min(end, now)  # it is the time limit's end so far
    return max(0, end - resumed + before_suspension if resumed else end - start)
