"""Reads ended runs from sacct."""

import pwd
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

from otel_slurm.model.names import NONE
from otel_slurm.model.runs import AnyRun, Run
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.tables import parse_table, unguessable_delimiter
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_fields import exit_status, looks_like_cron, user_name
from otel_slurm.slurm.formats.job_ids import count_tasks
from otel_slurm.slurm.formats.runs import END_STATES, FAR_FUTURE, NO_NODES, Step, with_use
from otel_slurm.slurm.formats.tres import accounted_resources, split_tres
from otel_slurm.slurm.run_use import StepsQuery
from otel_slurm.slurm.transport import Output

Value = TypeVar("Value")

COLUMNS = (
    "JobIDRaw,JobID,State,ExitCode,UID,User,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,"
    "TimelimitRaw,NodeList,AllocTRES"
)
STEP_COLUMNS = "TotalCPU,TRESUsageInTot,TRESUsageInMax,NTasks,NNodes,ConsumedEnergyRaw"
_END_STATES = "--state=CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ,RS"
_TIMES = itemgetter("Submit", "Eligible", "Start", "End")
_OWNER = itemgetter("Account", "Partition", "QOS", "User", "UID")
_NEWER_COLUMNS = {"FailedNode": "23.02", "Restarts": "24.11"}


def window_command(start: int, end: int, version: str | None) -> tuple[str, ...]:
    """The command that lists the runs which ended in a stretch of time.

    With the end states and both times, sacct gives the runs that ended in between, and no others.
    """
    return command((f"--starttime=uts{start}", f"--endtime=uts{end}", _END_STATES), columns(version))


def jobs_command(job_ids: Iterable[int | str], version: str | None) -> tuple[str, ...]:
    return command(by_id(job_ids), columns(version))


def steps_command(query: StepsQuery, version: str | None) -> tuple[str, ...]:
    selection = (*by_id(query.jobs), f"--starttime=uts{query.since}", _END_STATES)
    return command(selection, f"{columns(version)},{STEP_COLUMNS}", steps=True)


def ids_command(job_ids: Iterable[str]) -> tuple[str, ...]:
    """Lists those of the jobs that accounting shows."""
    return (
        "sacct",
        "--allusers",
        "--local",
        "--allocations",
        "--parsable2",
        *by_id(job_ids),
        "--format=JobIDRaw",
    )


def parse_ids(output: Output) -> list[int]:
    return parse_table(output, "JobIDRaw", lambda row: values.count(row["JobIDRaw"])).value


def by_id(job_ids: Iterable[int | str]) -> tuple[str, ...]:
    """sacct's options that select these jobs."""
    return f"--jobs={','.join(map(str, job_ids))}", f"--endtime=uts{FAR_FUTURE}"


def columns(version: str | None) -> str:
    """Those that `build_run` reads."""
    return ",".join([COLUMNS, *(name for name, since in _NEWER_COLUMNS.items() if (version or "") >= since)])


def command(selection: Sequence[str], columns: str, steps: bool = False) -> tuple[str, ...]:
    return (
        "sacct",
        "--allusers",
        "--local",
        "--duplicates",  # each requeue leaves a record of its own
        "--parsable2",
        unguessable_delimiter(),
        "--noconvert",
        *([] if steps else ["--allocations"]),  # slurmdbd makes a further query for each job's steps
        *selection,
        f"--format={columns}",
    )


def parse_runs(output: Output) -> Parsed[list[Run]]:
    """The runs that have ended, with their use if the reply has steps."""
    runs: list[Run] = []
    job_row: dict[str, str] = {}  # of runs[-1], while its steps follow
    steps: list[Step] = []  # of runs[-1] only, as a reply may hold a whole cluster's

    def finish_run() -> None:
        if "TotalCPU" in job_row:
            total_cpu = figure(values.duration, job_row["TotalCPU"])
            energy = figure(values.optional_count, job_row["ConsumedEnergyRaw"])
            runs[-1] = with_use(runs[-1], steps, total_cpu, energy)
        job_row.clear()
        steps.clear()

    def parse(row: dict[str, str]) -> None:
        job, is_step, _ = row["JobIDRaw"].partition(".")
        if not is_step:
            finish_run()
            if run := _ended_run(row):
                runs.append(run)
                job_row.update(row)
        elif job == job_row.get("JobIDRaw"):
            steps.append(parse_step(row))

    shortfalls = parse_table(output, "JobIDRaw", parse, all_may_be_bad=True).shortfalls
    finish_run()
    return Parsed(runs, shortfalls)


def figure(parse: Callable[[str], Value], text: str) -> Value | None:
    """A figure of use, or None if it is unreadable, as when it has wrapped around. Its row still counts."""
    try:
        return parse(text)
    except ValueError:
        return None


def parse_step(row: dict[str, str]) -> Step:
    sampled = row.get("TRESUsageInTot", "")
    used = figure(split_tres, sampled)
    highest = figure(split_tres, row.get("TRESUsageInMax", "")) or {}

    def amount(amounts: dict[str, str] | None, key: str) -> int | None:
        return figure(values.quantity, amounts[key]) if amounts and key in amounts else None

    return Step(
        start=figure(values.timestamp, row["Start"]),
        end=figure(values.timestamp, row["End"]),
        cpu_time=figure(values.duration, row.get("TotalCPU") or "00:00"),
        is_sampled=used != {},
        sampled_cpu_time=None if used is None else figure(values.duration, used.get("cpu", "00:00")),
        peak_memory=amount(used, "mem"),
        largest_task=amount(highest, "mem"),
        tasks=amount(row, "NTasks"),
        nodes=amount(row, "NNodes"),
        gpu_utilization=amount(highest or used, "gres/gpuutil"),
        gpu_memory=amount(used, "gres/gpumem"),
    )


def _ended_run(row: dict[str, str]) -> Run | None:
    has_ended = values.timestamp(row["End"]) and state_of(row["State"]) in (*END_STATES, None)
    return build_run(row, Run) if has_ended else None


@lru_cache(maxsize=256)
def state_of(text: str) -> str | None:
    """Slurm's text may go on, as in "CANCELLED by 0"."""
    return values.shared(text.partition(" ")[0].lower()) or None


def build_run(row: dict[str, str], kind: type[AnyRun], **more: Any) -> AnyRun:
    """Makes a Run of a row, or a subclass of it that has `more` fields."""
    submit, eligible, start, end = map(values.timestamp, _TIMES(row))
    # For a job that never ran, some releases give a start, and some an allocation.
    ran = bool(start and row["AllocTRES"]) and row["NodeList"] != NO_NODES
    start = start if ran else None
    account, partition, qos, user = owner(*_OWNER(row))
    state, held = state_of(row["State"]), accounted_resources(row["AllocTRES"] if ran else "")
    array_id, array_task, tasks = _array(row["JobID"])
    exit_code, signal = exit_status(row["ExitCode"] if ran else "")
    minutes = row["TimelimitRaw"]
    return kind(
        id=values.count(row["JobIDRaw"]),
        submit=submit or start or end or 0,
        account=account,
        partition=partition,
        qos=qos,
        user=user,
        state=state,
        array_id=array_id,
        array_task=array_task,
        tasks=tasks,
        nodes=values.shared_hosts(row["NodeList"]) if ran else "",
        eligible=eligible,
        start=start,
        end=end,
        elapsed=values.count(row["ElapsedRaw"]) if ran else 0,
        resources=held.amounts,
        gpus=held.gpus,
        billing=held.billing,
        time_limit=int(minutes) * 60 if minutes.isdecimal() else None,
        restarts=values.optional_count(row.get("Restarts")),
        cron=state == "requeued" and looks_like_cron(submit, eligible),
        exit_code=exit_code,
        signal=signal,
        failed_node=values.name(row.get("FailedNode")) or None,
        cancelled_by=_cancelled_by(row) if state == "cancelled" else None,
        **more,
    )


def owner(account: str, partitions: str, qos: str, user: str, uid: str) -> tuple[str, str, str, str]:
    """A run's account, partition, QOS and user."""
    return _name(account), _name(partitions.partition(",")[0]), _name(qos), _user(user, uid)


@lru_cache(maxsize=2048)
def _name(text: str) -> str:
    return values.shared(text or NONE)


@lru_cache(maxsize=2048)
def _user(name: str, uid: str) -> str:
    return values.shared(user_name(name, values.optional_count(uid)))


def _cancelled_by(row: dict[str, str]) -> str | None:
    """The name of the user who cancelled the run. sacct gives only the uid."""
    uid = row["State"].partition("CANCELLED by ")[2]
    if not uid.isdecimal() or int(uid) in values.UNSET:
        return None
    return user_name(row["User"], int(uid)) if uid == row["UID"] else _name_of(int(uid))


@lru_cache(maxsize=1024)
def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


def _array(job_id: str) -> tuple[int | None, int | None, int]:
    """The array's id, the task and the number of tasks, out of 7, 7+1, 7_3 or 7_[3-9]."""
    array, is_array, task = job_id.partition("_")
    if not is_array:
        return None, None, 1
    if task.startswith("["):
        return values.count(array), None, count_tasks(task.strip("[]"))[0] if task != "[]" else 1
    return values.count(array), values.count(task), 1
