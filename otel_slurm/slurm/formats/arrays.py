"""Counts the tasks in an array string, without expanding it."""

from otel_slurm.slurm.formats.values import count

_MOST_TASKS = 4_000_001  # the largest MaxArraySize

TRUNCATED_REMEDY = (
    "the task list of a job array was cut, so its count is a lower bound; "
    "set SLURM_BITSTR_LEN=0 in the environment of slurmrestd"
)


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
