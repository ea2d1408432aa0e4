"""Job ids as users type them and as a dependency lists them, and the task ids of an array."""

import re
from typing import NamedTuple

from otel_slurm.model.job_records import Identity, JobId
from otel_slurm.slurm.formats.values import count

_JOB_ID = re.compile(r"(\d{1,10})(?:_(\d{1,10})|\+(\d{1,4}))?", re.ASCII)
_LARGEST_ID = 2**32 - 3
# Such as afterok:5(unfulfilled), after:7_*+10(unfulfilled) or singleton(unfulfilled).
_DEPENDENCY = re.compile(r"([a-z]+)(?::(\d{1,10})(?:_(\d{1,10}|\*))?(?:\+(\d+))?)?(?:\((\w+)\))?", re.ASCII)
_MOST_TASKS = 4_000_001  # the largest MaxArraySize

TRUNCATED_REMEDY = (
    "the task list of a job array was cut, so its count is a lower bound; "
    "set SLURM_BITSTR_LEN=0 in the environment of slurmrestd"
)


class Dependency(NamedTuple):
    kind: str
    job: JobId | None
    delay: int  # seconds
    failed: bool


def parse_job_id(text: str) -> JobId:
    match = _JOB_ID.fullmatch(text.strip())
    if not match or not 0 < int(match[1]) <= _LARGEST_ID or int(match[2] or 0) > _LARGEST_ID:
        raise ValueError(f"{text[:40]!r} is not a job id, such as 123, 123_4 or 123+1")
    task, component = (None if part is None else int(part) for part in match.groups()[1:])
    return JobId(int(match[1]), task, component)


def parse_dependencies(text: str) -> list[Dependency]:
    """A comma joins those that must all be met, and a question mark those of which one is enough."""
    found = []
    for match in filter(None, map(_DEPENDENCY.fullmatch, re.split("[,?]", text))):
        kind, number, task, minutes, status = match.groups("")
        job = JobId(int(number), int(task) if task.isdigit() else None) if number else None
        found.append(Dependency(kind, job, 60 * int(minutes or 0), status == "failed"))
    return found


def is_meant(job: Identity, wanted: JobId) -> bool:
    """An array's id means all its tasks, and a heterogeneous job's id all its components."""
    if wanted.task is not None:
        return job.array_id == wanted.number and has_task(job.array_tasks, wanted.task)
    if wanted.component is not None:
        return job.leader == wanted.number and job.id == wanted.number + wanted.component
    return wanted.number in (job.id, job.array_id, job.leader)


def has_task(tasks: str, task: int) -> bool:
    """Whether a list such as 1-5,9 or 0-99:3%10 holds the task."""
    for part in tasks.partition("%")[0].split(","):
        if match := re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", part):
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if task in range(first, last + 1, step):
                return True
    return False


def count_tasks(tasks: str) -> tuple[int, bool]:
    """The number of tasks in a string such as 1-5,9 or 0-99:3%10, and whether it was cut short."""
    if tasks.count(",") >= _MOST_TASKS:
        raise ValueError(f"an array has more than {_MOST_TASKS} tasks")
    parts = tasks.partition("%")[0].split(",")  # %N limits how many run at once
    if not parts[-1].endswith("..."):
        return sum(map(_size, parts)), False
    return sum(map(_size, parts[:-1])) + 1, True  # the cut range holds one task at least


def _size(part: str) -> int:
    span, colon, step = part.partition(":")
    first, dash, last = span.partition("-")
    low, high, stride = count(first), count(last if dash else first), count(step) if colon else 1
    if high < low or stride == 0:
        raise ValueError(f"{part[:40]!r} is not a range of array tasks")
    return (high - low) // stride + 1
