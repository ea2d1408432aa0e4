"""Measures running jobs. sstat has the steps that are alive, and sacct those that have ended."""

from collections.abc import Collection, Iterable, Mapping

from otel_slurm.model.runs import StepUsage
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.commands import accounting, sstat
from otel_slurm.slurm.commands.database import Ask
from otel_slurm.slurm.commands.tables import parse_table
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.runs import cpu_time_of_step, most_cpu_time
from otel_slurm.slurm.formats.tres import accounted_resources
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.grouping import group_by
from otel_slurm.support.text import one_line

_COLUMNS = "JobIDRaw,State,Start,End,ElapsedRaw,AllocTRES,TotalCPU,TRESUsageInTot"
_LACKS_ENDED_STEPS = "the CPU time of steps that have ended is missing"


class NothingMeasured(SourceError):
    """There are steps, but none has a figure yet."""


def measure(ask: Ask, jobs: Mapping[int, str], poll: PollContext) -> Parsed[list[StepUsage]]:
    """The steps of these jobs. `jobs` has each job's id, and what selects it in sacct."""
    reply = ask("usage", sstat.steps_command(jobs), poll)
    alive = sstat.parse_steps(reply)
    # Allocations without a step are no fault: nothing runs in them.
    if not alive.value and (sstat.lists_steps(reply) or alive.shortfalls):
        said = one_line(reply.stderr) or "is JobAcctGatherType set?"
        raise (SourceError if alive.shortfalls else NothingMeasured)(f"sstat measured no job: {said}")
    ended: Parsed[list[StepUsage]] = Parsed([])
    try:
        ended = parse_ended_steps(ask("usage_ended", _ended_steps_command(jobs.values()), poll), jobs)
    except NotOffered:
        if _some_have_ended(alive.value):
            ended.shortfalls["usage_lacks_steps"] = f"{_LACKS_ENDED_STEPS}, as only accounting has it"
    except SourceError as error:
        ended.shortfalls["usage_lacks_steps"] = f"{_LACKS_ENDED_STEPS}: {error}"
    # A step that ended between the two queries is in both.
    steps = list({(step.job_id, step.step): step for step in (*alive.value, *ended.value)}.values())
    shortfalls = ended.shortfalls | alive.shortfalls
    if wrapped := next((step for step in steps if step.cpu_time is None or step.memory is None), None):
        remedy = f"Slurm gives an impossible figure for the step {wrapped.job_id}.{wrapped.step}"
        shortfalls["usage_impossible"] = f"{remedy}, so that figure of its job is left out"
    return Parsed(steps, shortfalls)


def _ended_steps_command(jobs: Iterable[str]) -> tuple[str, ...]:
    layout = ("--parsable2", "--noconvert", f"--format={_COLUMNS}")
    return ("sacct", "--allusers", "--local", *accounting.by_id(jobs), *layout)


def parse_ended_steps(reply: Reply, job_ids: Collection[int]) -> Parsed[list[StepUsage]]:
    """The steps that have reported their use, of the present run of each job. They hold no memory."""
    most_of_job: dict[str, int] = {}  # the job whose steps follow, and the most CPU time it could have used

    def parse(row: dict[str, str]) -> StepUsage | None:
        job, _, name = row["JobIDRaw"].partition(".")
        if not name:
            most_of_job.clear()
            is_present = row["State"] == "RESIZING" or not values.timestamp(row["End"])
            if is_present and values.count(job) in job_ids:
                held = accounted_resources(row["AllocTRES"]).amounts
                most_of_job[job] = most_cpu_time(held, values.count(row["ElapsedRaw"]))
            return None
        step = accounting.parse_step(row)
        if job not in most_of_job or not (step.end and step.is_sampled):
            return None
        return StepUsage(int(job), name, cpu_time_of_step(step, most_of_job[job]), memory=0)

    return parse_table(reply, "JobIDRaw", parse)


def _some_have_ended(alive: Iterable[StepUsage]) -> bool:
    """A job's steps are numbered from 0, so a gap is a step that has ended."""
    by_job = group_by((step for step in alive if step.step.isdecimal()), lambda step: step.job_id)
    return any(max(int(step.step) for step in steps) >= len(steps) for steps in by_job.values())
