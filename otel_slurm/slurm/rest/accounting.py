"""Reads finished runs from the accounting database."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from otel_slurm.model.jobs import FINISHED_STATES
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import AccountingQuery, AnyRun, Run
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_fields import looks_like_cron
from otel_slurm.slurm.formats.job_ids import count_tasks
from otel_slurm.slurm.formats.runs import END_STATES, FAR_FUTURE, NO_NODES, Step, with_use
from otel_slurm.slurm.formats.tres import accounted_resources
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import ExitCode, Number, Words, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.errors import SourceError

Record = TypeVar("Record", bound="RestRun")


class Tres(Struct):
    type: str
    name: str | None = None
    count: Number = None

    @property
    def key(self) -> str:
        return f"{self.type}/{self.name}" if self.name else self.type


class CpuTime(Struct, frozen=True):
    seconds: Number = 0
    microseconds: Number = 0


class Times(Struct, frozen=True):
    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    suspended: Number = None
    limit: Number = None
    total: CpuTime = CpuTime()


class Totals(Struct, frozen=True):
    total: tuple[Tres, ...] = ()
    max: tuple[Tres, ...] = ()


class TresLists(Struct, frozen=True):
    allocated: tuple[Tres, ...] = ()
    requested: Totals | tuple[Tres, ...] = ()  # on a step, this is what sacct calls TRESUsageIn


class Count(Struct, frozen=True):
    count: Number = None


class RestStep(Struct):
    tasks: Count = Count()
    nodes: Count = Count()
    time: Times = Times()
    tres: TresLists = TresLists()


class State(Struct, frozen=True):
    current: Words = None


class Array(Struct, frozen=True):
    job_id: Number = None
    task_id: Number = None
    task: str | None = None  # the tasks that never started


class RestRun(Struct):
    job_id: Number
    time: Times
    tres: TresLists
    cluster: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    user: str | None = None
    state: State = State()
    array: Array = Array()
    exit_code: ExitCode = None
    nodes: str | None = None
    failed_node: str | None = None
    kill_request_user: str | None = None
    restart_cnt: Number = None
    steps: list[RestStep] | None = None


class _Id(Struct):
    job_id: Number


def window_path(version: int, cluster: str | None, query: AccountingQuery) -> str:
    # An old API takes no other states; the backend asks for the other runs by job id.
    states = END_STATES if version >= 40 else FINISHED_STATES
    return states_path(version, cluster, states, query.start, query.end)


def states_path(version: int, cluster: str | None, states: Sequence[str], start: int, end: int) -> str:
    search: dict[str, object] = {"start_time": f"uts{start}", "end_time": f"uts{end}"}
    if states:
        search["state"] = [state.upper() for state in states] if version >= 40 else ",".join(states).upper()
    # skip_steps also turns off two defaults, so they are asked for again. Before 24.05.4 such a query
    # returns no runs at all.
    if version >= 42:
        search |= dict.fromkeys(("skip_steps", "show_duplicates", "disable_truncate_usage_time"), "true")
    return search_path(search, cluster)


def jobs_path(version: int, cluster: str | None, jobs: Sequence[str], since: int) -> str:
    """The runs of these jobs that had not ended before `since`, with their steps from then on."""
    times = {"start_time": f"uts{since}", "end_time": f"uts{FAR_FUTURE}"}
    return search_path({"step": jobs if version >= 40 else ",".join(jobs), **times}, cluster)


def search_path(search: Mapping[str, object], cluster: str | None) -> str:
    return "/slurmdb/{}/jobs?" + urlencode(
        {**search, **({"cluster": cluster} if cluster else {})}, doseq=True
    )


def job_path(job_id: int | str) -> str:
    return f"/slurmdb/{{}}/job/{job_id}"


def is_of_another_cluster(in_record: str | None, own: str | None) -> bool:
    """Whether both names are known, and differ by more than letter case, which the database does not keep."""
    return bool(in_record and own and in_record.lower() != own.lower())


def parse_runs(envelope: Envelope, cluster: str | None = None, with_steps: bool = False) -> Parsed[list[Run]]:
    """The ended runs. Steps are read only `with_steps`, as old versions send them cut by the window."""
    return parse_own_runs(envelope, cluster, RestRun, lambda run: _ended_run(run, with_steps))


def parse_own_runs(
    envelope: Envelope, cluster: str | None, shape: type[Record], build: Callable[[Record], AnyRun | None]
) -> Parsed[list[AnyRun]]:
    """Asked for a job id, or without a cluster's name, the database answers for all its clusters."""
    clusters = set()

    def own_run(run: Record) -> AnyRun | None:
        clusters.add(run.cluster)
        return None if is_of_another_cluster(run.cluster, cluster) else build(run)

    found = decode_rows(rows(envelope.jobs, "jobs"), shape, own_run, all_may_be_bad=True)
    if not cluster and len(clusters) > 1:
        raise SourceError(
            "the database holds several clusters, and this API names its own only once it has a job"
        )
    return found


def parse_ids(envelope: Envelope) -> list[int]:
    return decode_rows(rows(envelope.jobs, "jobs"), _Id, lambda job: fields.integer(job.job_id)).value


def _amount(tres: tuple[Tres, ...], key: str, unlisted: int | None = None) -> int | None:
    return next((fields.integer(item.count) for item in tres if item.key == key), unlisted)


def _ended_run(record: RestRun, with_steps: bool) -> Run | None:
    if not (fields.timestamp(record.time.end) and _state(record) in END_STATES):
        return None
    run = build_run(record, Run)
    if not with_steps:
        return run
    steps = [_step(step) for step in record.steps or ()]
    total_cpu = int(sum(step.cpu_time or 0 for step in steps) * 1000) / 1000  # as sacct prints it
    return with_use(run, steps, total_cpu, _amount(record.tres.allocated, "energy"))


def _state(record: RestRun) -> str | None:
    """A record has a base state and flags, of which the flag says more."""
    words = [word.lower() for word in fields.words(record.state.current)]
    known = ("requeued", "resizing", *FINISHED_STATES, "revoked")
    return next((word for word in (*known, *words) if word in words), None)


def build_run(run: RestRun, kind: type[AnyRun], **more: Any) -> AnyRun:
    """Makes a Run of a record, or a subclass of it that has `more` fields."""
    end, state = fields.timestamp(run.time.end), _state(run)
    ran = bool(fields.timestamp(run.time.start) and run.tres.allocated) and run.nodes != NO_NODES
    start = fields.timestamp(run.time.start) if ran else None
    submit, eligible = fields.timestamp(run.time.submission), fields.timestamp(run.time.eligible)
    amounts = ((tres.key, fields.integer(tres.count)) for tres in run.tres.allocated)
    held = accounted_resources(
        ",".join(f"{key}={amount}" for key, amount in amounts if amount) if ran else ""
    )
    array_id = fields.integer(run.array.job_id) or None
    exit_code, signal = fields.exit_status(run.exit_code) if ran else (None, None)
    # Before v0.0.40, where the code is a bare number, slurmrestd gives 0 whatever the job exited with.
    if state != "completed" and getattr(run.exit_code, "return_code", None) == 0:
        exit_code = None
    return kind(
        id=fields.required(run.job_id, "job_id"),
        submit=submit or start or end or 0,
        account=values.shared(run.account or NONE),
        partition=values.shared((run.partition or NONE).partition(",")[0]),
        qos=values.shared(run.qos or NONE),
        user=values.shared(run.user or NONE),
        state=state,
        array_id=array_id,
        array_task=fields.integer(run.array.task_id) if array_id else None,
        tasks=_count_tasks(run.array.task),
        nodes=(run.nodes or "") if ran else "",
        eligible=eligible,
        start=start,
        end=end,
        elapsed=fields.required(run.time.elapsed, "elapsed") if ran else 0,
        resources=held.amounts,
        gpus=held.gpus,
        billing=held.billing,
        time_limit=fields.minutes(run.time.limit),
        restarts=fields.integer(run.restart_cnt),
        cron=state == "requeued" and looks_like_cron(submit, eligible),
        exit_code=exit_code,
        signal=signal,
        failed_node=run.failed_node or None,
        cancelled_by=(run.kill_request_user or None) if state == "cancelled" else None,
        **more,
    )


def _count_tasks(tasks: str | None) -> int:
    """Some releases give the tasks as a mask."""
    if not tasks:
        return 1
    return (int(tasks, 16).bit_count() or 1) if tasks.startswith("0x") else count_tasks(tasks)[0]


def _step(step: RestStep) -> Step:
    sampled = step.tres.requested if isinstance(step.tres.requested, Totals) else Totals()
    used = sampled.total
    seconds, fraction = fields.number(step.time.total.seconds), fields.number(step.time.total.microseconds)
    milliseconds = _amount(used, "cpu", unlisted=0)
    return Step(
        start=fields.timestamp(step.time.start),
        end=fields.timestamp(step.time.end),
        cpu_time=None if seconds is None or fraction is None else seconds + fraction / 1e6,
        is_sampled=bool(used),
        sampled_cpu_time=None if milliseconds is None else milliseconds // 1000,  # as sacct prints it
        peak_memory=_amount(used, "mem"),
        largest_task=_amount(sampled.max, "mem"),
        tasks=fields.integer(step.tasks.count),
        nodes=fields.integer(step.nodes.count),
        gpu_utilization=_amount(sampled.max or used, "gres/gpuutil"),
        gpu_memory=_amount(used, "gres/gpumem"),
    )
