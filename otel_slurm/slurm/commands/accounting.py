"""Reads ended runs from sacct."""

from collections.abc import Iterable

from otel_slurm.model.names import NONE
from otel_slurm.model.runs import Run
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.tables import parse_table, unguessable_delimiter
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.arrays import count_tasks
from otel_slurm.slurm.formats.jobs import exit_status, looks_like_cron, user_name
from otel_slurm.slurm.formats.runs import END_STATES, NO_NODES, Step, with_steps
from otel_slurm.slurm.formats.tres import accounted_resources, split_tres
from otel_slurm.slurm.transport import Reply

_COLUMNS = (
    "JobIDRaw,JobID,State,ExitCode,UID,User,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,"
    "TimelimitRaw,NodeList,AllocTRES"
)
_STEP_COLUMNS = "TotalCPU,TRESUsageInTot,ConsumedEnergyRaw"
_NEWER_COLUMNS = {"FailedNode": "23.02", "Restarts": "24.11"}


def window_command(start: int, end: int, steps: bool, version: str | None) -> tuple[str, ...]:
    """With the end states and both times, sacct gives the runs that ended in between, and no others."""
    selection = (f"--starttime=uts{start}", f"--endtime=uts{end}", "--state=CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ,RS")
    return _command(selection, steps, version)


def jobs_command(job_ids: Iterable[int | str], steps: bool, version: str | None) -> tuple[str, ...]:
    return _command((f"--jobs={','.join(map(str, job_ids))}",), steps, version)


def _command(selection: tuple[str, ...], steps: bool, version: str | None) -> tuple[str, ...]:
    newer = [column for column, since in _NEWER_COLUMNS.items() if (version or "") >= since]
    columns = ",".join([_COLUMNS, *newer, *([_STEP_COLUMNS] if steps else [])])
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


def parse_runs(reply: Reply) -> Parsed[list[Run]]:
    """The runs that have ended. A recording may have fewer columns than are asked for today."""
    runs: list[Run] = []
    steps: list[Step] = []  # of runs[-1] only, as a window may hold a whole cluster's
    current_job = ""  # whose step rows belong to runs[-1]

    def finish_run() -> None:
        if current_job and runs[-1].cpu_time is not None:
            runs[-1] = with_steps(runs[-1], steps)
        steps.clear()

    def parse(row: dict[str, str]) -> None:
        nonlocal current_job
        job, is_step, _ = row["JobIDRaw"].partition(".")
        if not is_step:
            finish_run()
            current_job = ""
            if run := _run(row):
                runs.append(run)
                current_job = job
        elif job == current_job:
            steps.append(_step(row))

    shortfalls = parse_table(reply, "JobIDRaw", parse, all_may_be_bad=True).shortfalls
    finish_run()
    return Parsed(runs, shortfalls)


def _step(row: dict[str, str]) -> Step:
    used = split_tres(row.get("TRESUsageInTot", ""))
    peak = values.quantity(used.get("mem", "0")) if used else None
    return Step(values.timestamp(row["Start"]), values.timestamp(row["End"]), peak)


def _run(row: dict[str, str]) -> Run | None:
    end = values.timestamp(row["End"])
    # A state may go on, as in "CANCELLED by 0".
    state = values.shared(row["State"].partition(" ")[0].lower()) if "State" in row else None
    if not end or state not in (*END_STATES, None):
        return None
    # For a job that never ran, some releases give a start, and some an allocation.
    ran = bool(values.timestamp(row["Start"]) and row["AllocTRES"]) and row.get("NodeList") != NO_NODES
    start = values.timestamp(row["Start"]) if ran else None
    submit, eligible = values.timestamp(row.get("Submit")), values.timestamp(row.get("Eligible"))
    held = accounted_resources(row["AllocTRES"] if ran else "")
    array_id, array_task, tasks = _array(row.get("JobID", ""))
    exit_code, signal = exit_status(row.get("ExitCode", "") if ran else "")
    minutes = row.get("TimelimitRaw", "")
    return Run(
        id=values.count(row["JobIDRaw"]),
        submit=submit or start or end,
        account=values.shared(row["Account"] or NONE),
        partition=values.shared(row["Partition"].partition(",")[0] or NONE),
        qos=values.shared(row["QOS"] or NONE),
        user=values.shared(user_name(row.get("User"), values.optional_count(row["UID"]))),
        state=state,
        array_id=array_id,
        array_task=array_task,
        tasks=tasks,
        nodes=values.shared_hosts(row.get("NodeList", "")) if ran else "",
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
        cpu_time=values.duration(row["TotalCPU"]) if "TotalCPU" in row else None,
        energy=values.optional_count(row.get("ConsumedEnergyRaw")) or None,
    )


def _array(job_id: str) -> tuple[int | None, int | None, int]:
    """The array's id, the task and the number of tasks, out of 7, 7+1, 7_3 or 7_[3-9]."""
    array, is_array, task = job_id.partition("_")
    if not is_array:
        return None, None, 1
    if task.startswith("["):
        return values.count(array), None, count_tasks(task.strip("[]"))[0] if task != "[]" else 1
    return values.count(array), values.count(task), 1
