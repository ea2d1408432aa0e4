"""What running jobs really use, measured by sstat."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_slurm.engine.cohorts import Cohort
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, Point, Q
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import StepUsage
from otel_slurm.support.grouping import group_by, joined

family = Family(
    "usage", "Measured use of running jobs. Needs root or SlurmUser, and an RPC for each job.", "optional"
)

USAGE = family.amount(
    "slurm.job.resource.usage",
    "",
    (*Q, "resource_type"),
    "CPUs kept busy since the previous measurement, and bytes of memory, with page cache if Slurm counts it.",
)


class JobUsage(NamedTuple):
    cohort: Cohort
    job: Job
    amounts: dict[str, float]


class _Sample:
    """The last measurement. It stands until the next, like any slow source, whatever its jobs do since."""

    def __init__(self) -> None:
        self._time = 0.0
        self._steps: Sequence[StepUsage] = ()
        self._jobs: list[JobUsage] = []

    def jobs(self, context: FamilyContext) -> list[JobUsage]:
        steps, now = context.snapshot.usage, context.snapshot.time
        if steps is not self._steps:
            running = {job.id: (cohort, job) for cohort in context.running for job in cohort.jobs}
            before = group_by(self._steps, lambda step: step.job_id)
            self._jobs = [
                JobUsage(*running[id], _amounts(running[id][1], own, before.get(id, ()), now - self._time))
                for id, own in group_by(steps, lambda step: step.job_id).items()
                if id in running
            ]
            self._time, self._steps = now, steps
        return self._jobs


def _amounts(
    job: Job, steps: Sequence[StepUsage], before: Sequence[StepUsage], gap: float
) -> dict[str, float]:
    """For a run that was not measured before, the CPUs are the mean since its start."""
    period: float = job.elapsed or 0
    earlier = {}
    if before and 0 < gap < period:
        period, earlier = gap, {step.step: step.cpu_time for step in before}
    spent = sum(max(0, step.cpu_time - earlier.get(step.step, 0)) for step in steps)
    return {"memory": sum(step.memory for step in steps), **({"cpu": spent / period} if period else {})}


def usage_by_queue(
    context: FamilyContext, points: Callable[[str, Sequence[JobUsage]], Iterator[Point]]
) -> Foldable[Sequence[JobUsage]]:
    return Foldable(
        group_by(context.remembered(_Sample).jobs(context), lambda usage: usage.cohort.queue),
        points,
        len,
        joined,
    )


@family.reads("usage", "jobs")
def measure_usage(context: FamilyContext) -> Iterator[Item]:
    def points(queue: str, jobs: Sequence[JobUsage]) -> Iterator[Point]:
        for cohort, _, amounts in jobs:
            for resource, amount in amounts.items():
                yield USAGE, (queue, cohort.pool, cohort.priority_class, resource), amount

    yield usage_by_queue(context, points)
