"""Reads what running steps use, from sstat."""

import re
from collections.abc import Iterable, Sequence

from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import StepUsage
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.accounting import figure
from otel_slurm.slurm.commands.tables import parse_table
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.runs import is_memory
from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.text import one_line

# sstat exits 0 after these. Its other errors are about jobs that have just ended, or have no step.
_STEP_FAILED = re.compile(r"problem getting step_layout|there was an error with the request")


def largest(running: Sequence[Job], most: int) -> list[Job]:
    # sstat takes an array's own id for all its tasks, so that task is chosen only after the others.
    ranked = sorted(running, key=lambda j: (-j.spec.resources.get("cpu", 0), j.id == j.array_id, j.id))
    return ranked[:most]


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


def parse_steps(reply: Reply) -> Parsed[list[StepUsage]]:
    def parse(row: dict[str, str]) -> StepUsage | None:
        job, _, step = row["JobID"].partition(".")
        used = split_tres(row["TRESUsageInTot"])
        if "cpu" not in used or "mem" not in used:
            return None
        cpu_time, memory = figure(values.duration, used["cpu"]), figure(values.quantity, used["mem"])
        return StepUsage(values.count(job), step, cpu_time, memory if is_memory(memory) else None)

    parsed = parse_table(reply, "JobID", parse)
    # An array's tasks are listed under their own ids, and again under the array's.
    parsed.value = list({(step.job_id, step.step): step for step in parsed.value}.values())
    if said := next((line for line in reply.stderr.split("\n") if _STEP_FAILED.search(line)), None):
        parsed.shortfalls["usage_partial"] = f"sstat could not measure some job steps: {one_line(said)}"
    return parsed


def lists_steps(reply: Reply) -> bool:
    return "\n" in reply.text.strip()
