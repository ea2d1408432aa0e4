"""Reads what jobs really used: finished runs from sacct, running steps from sstat."""

import re
from collections.abc import Iterable, Sequence

from otel_slurm.model.jobs import Job
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import Run, StepUsage
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.tables import parse_table
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.jobs import user_name
from otel_slurm.slurm.formats.runs import with_steps
from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.text import one_line
from otel_slurm.support.units import MIB

_RUN_COLUMNS = (
    "JobIDRaw,UID,User,Account,Partition,QOS,Start,End,ElapsedRaw,AllocTRES,TotalCPU,TRESUsageInTot"
)
# sstat exits 0 after these. Its other errors are about jobs that have just ended, or have no step.
_STEP_FAILED = re.compile(r"problem getting step_layout|there was an error with the request")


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


def largest(running: Sequence[Job], most: int) -> list[int]:
    # sstat takes an array's own id for all its tasks, so that task is chosen only after the others.
    ranked = sorted(running, key=lambda j: (-j.spec.resources.get("cpu", 0), j.id == j.array_id, j.id))
    return [job.id for job in ranked[:most]]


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
    runs: list[tuple[Run, list[int | None]]] = []  # each with the peak memory of its steps
    open_job = ""  # whose step rows belong to runs[-1]

    def parse(row: dict[str, str]) -> None:
        nonlocal open_job
        job, dot, _ = row["JobIDRaw"].partition(".")
        if not dot:
            open_job = ""
            if run := _run(row):
                runs.append((run, []))
                open_job = job
        elif job == open_job:
            used = split_tres(row["TRESUsageInTot"])
            runs[-1][1].append(values.quantity(used.get("mem", "0")) if used else None)

    shortfalls = parse_table(reply, "JobIDRaw", parse).shortfalls
    return Parsed([with_steps(run, peaks) for run, peaks in runs], shortfalls)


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
        cpu_time=values.duration(row["TotalCPU"]),
        peak_memory=None,
    )


def parse_steps(reply: Reply) -> Parsed[list[StepUsage]]:
    def parse(row: dict[str, str]) -> StepUsage | None:
        job, _, step = row["JobID"].partition(".")
        used = split_tres(row["TRESUsageInTot"])
        if "cpu" not in used or "mem" not in used:
            return None
        return StepUsage(values.count(job), step, values.duration(used["cpu"]), values.quantity(used["mem"]))

    parsed = parse_table(reply, "JobID", parse)
    # An array's tasks are listed under their own ids, and again under the array's.
    parsed.value = list({(step.job_id, step.step): step for step in parsed.value}.values())
    if said := next((line for line in reply.stderr.split("\n") if _STEP_FAILED.search(line)), None):
        parsed.shortfalls["usage_partial"] = f"sstat could not measure some job steps: {one_line(said)}"
    return parsed


def lists_steps(reply: Reply) -> bool:
    return "\n" in reply.text.strip()
