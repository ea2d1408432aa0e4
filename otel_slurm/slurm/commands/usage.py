"""Reads what jobs really used: finished runs from sacct, running steps from sstat."""

from collections.abc import Iterable

from msgspec.structs import replace

from otel_slurm.model import NONE, Run, StepUsage
from otel_slurm.slurm import values
from otel_slurm.slurm.commands.tables import parse_table
from otel_slurm.slurm.jobs import user_name
from otel_slurm.slurm.source import MIB, Parsed, Reply
from otel_slurm.slurm.tres import split_tres

_RUN_COLUMNS = (
    "JobIDRaw,UID,User,Account,Partition,QOS,Start,End,ElapsedRaw,AllocTRES,TotalCPU,TRESUsageInTot"
)


def runs_command(start: int, end: int) -> tuple[str, ...]:
    return (
        "sacct",
        "--allusers",
        "--local",
        "--duplicates",  # each requeue leaves a record of its own
        "--parsable2",
        "--noconvert",
        f"--starttime=uts{start}",
        f"--endtime=uts{end}",
        "--state=CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ,RS",
        f"--format={_RUN_COLUMNS}",
    )


def steps_command(job_ids: Iterable[int]) -> tuple[str, ...]:
    jobs = ",".join(map(str, job_ids))
    return (
        "sstat",
        "--allsteps",
        "--parsable2",
        "--noconvert",
        f"--jobs={jobs}",
        "--format=JobID,TRESUsageInTot",
    )


def parse_runs(reply: Reply) -> Parsed[list[Run]]:
    runs: list[Run] = []
    open_job = ""  # whose step rows belong to runs[-1]

    def parse(row: dict[str, str]) -> None:
        nonlocal open_job
        job, dot, _ = row["JobIDRaw"].partition(".")
        if not dot:
            open_job = ""
            if run := _run(row):
                runs.append(run)
                open_job = job
        elif job == open_job and (peak := split_tres(row["TRESUsageInTot"]).get("mem")):
            runs[-1] = replace(runs[-1], peak_memory=max(values.quantity(peak), runs[-1].peak_memory or 0))

    return Parsed(runs, parse_table(reply, "JobIDRaw", parse).shortfalls)


def _run(row: dict[str, str]) -> Run | None:
    start, end = values.timestamp(row["Start"]), values.timestamp(row["End"])
    allocated = split_tres(row["AllocTRES"])
    if not (start and end and allocated):
        return None
    return Run(
        id=values.count(row["JobIDRaw"]),
        start=start,
        end=end,
        elapsed=values.count(row["ElapsedRaw"]),
        account=row["Account"] or NONE,
        partition=row["Partition"] or NONE,
        qos=row["QOS"] or NONE,
        user=user_name(row.get("User"), values.optional_count(row["UID"])),
        cpus=values.quantity(allocated["cpu"]),
        memory=values.quantity(allocated["mem"], MIB) if "mem" in allocated else None,
        cpu_time=values.duration(row["TotalCPU"]) or None,  # exactly 0 when nothing was gathered
        peak_memory=None,
    )


def parse_steps(reply: Reply) -> Parsed[list[StepUsage]]:
    def parse(row: dict[str, str]) -> StepUsage | None:
        job, _, step = row["JobID"].partition(".")
        used = split_tres(row["TRESUsageInTot"])
        if "cpu" not in used or "mem" not in used:
            return None
        return StepUsage(values.count(job), step, values.duration(used["cpu"]), values.quantity(used["mem"]))

    return parse_table(reply, "JobID", parse)
