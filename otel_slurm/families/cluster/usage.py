"""What running jobs really use, measured by sstat and, for the steps that have ended, by sacct."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point, Q
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import StepUsage, known_sum
from otel_slurm.support.grouping import group_by, joined
from otel_slurm.view.cohorts import Cohort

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
    """The last measurement of the running jobs. It stands until the next one, even for a job that ends."""

    def __init__(self) -> None:
        self._time = 0.0
        self._steps: Sequence[StepUsage] = ()
        self._jobs: list[JobUsage] = []
        self._cpu_times: dict[int, dict[str, float]] = {}  # by job and step

    def jobs(self, context: FamilyContext) -> list[JobUsage]:
        steps, now = context.view.step_usage, context.view.time
        if steps is not self._steps:
            running = {job.id: (cohort, job) for cohort in context.view.running for job in cohort.jobs}
            before, self._cpu_times, self._jobs = self._cpu_times, {}, []
            for id, own in group_by(steps, lambda step: step.job_id).items():
                if id in running:
                    cohort, job = running[id]
                    amounts = {
                        "memory": known_sum(step.memory for step in own),
                        "cpu": self._cpus(job, own, before.get(id, {}), now - self._time),
                    }
                    known = {resource: amount for resource, amount in amounts.items() if amount is not None}
                    self._jobs.append(JobUsage(cohort, job, known))
            self._time, self._steps = now, steps
        return self._jobs

    def _cpus(
        self, job: Job, steps: Sequence[StepUsage], before: dict[str, float], gap: float
    ) -> float | None:
        """The CPUs that a job kept busy since the last measurement, or since its start if it had none."""
        cpu_times = {step.step: step.cpu_time for step in steps if step.cpu_time is not None}
        if len(cpu_times) < len(steps) or not job.elapsed:
            return None
        period, earlier = (gap, before) if before and 0 < gap < job.elapsed else (job.elapsed, {})
        # A step that has just ended may be in neither sstat nor accounting, and comes back later.
        self._cpu_times[job.id] = earlier | cpu_times
        return sum(max(0, spent - earlier.get(step, 0)) for step, spent in cpu_times.items()) / period


def usage_by_queue(
    context: FamilyContext, points: Callable[[str, Sequence[JobUsage]], Iterator[Point]]
) -> Foldable[Sequence[JobUsage]]:
    """A breakdown by queue of the running jobs' measured use."""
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
