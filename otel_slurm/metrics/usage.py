"""What running jobs really use, measured by sstat."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_slurm.metrics.cohorts import Cohort, group_by, joined
from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import Breakdown, Item, Point, Q
from otel_slurm.metrics.view import View
from otel_slurm.model import Job, StepUsage

family = Family(
    "usage", "Measured use of running jobs. Needs root or SlurmUser, and an RPC for each job.", "optional"
)

USAGE = family.amount(
    "slurm.job.resource.usage",
    "",
    (*Q, "resource_type"),
    "CPUs kept busy since the previous measurement, and resident memory in bytes.",
)


class JobUsage(NamedTuple):
    cohort: Cohort
    job: Job
    amounts: dict[str, float]


class _Samples:
    def __init__(self) -> None:
        self._time = 0.0
        self._steps: Sequence[StepUsage] = ()
        self._cpus: dict[int, float] = {}

    def busy_cpus(self, view: View, elapsed: dict[int, int | None]) -> dict[int, float]:
        """By job. For one that was not measured before, the mean since its start."""
        steps, now = view.snapshot.usage, view.snapshot.time
        if steps is not self._steps:
            before = {(step.job_id, step.step): step.cpu_time for step in self._steps}
            known = {step.job_id for step in self._steps} if now > self._time else set()
            self._cpus = {}
            for step in steps:
                spent, period = step.cpu_time, elapsed.get(step.job_id) or 0.0
                if step.job_id in known and period > now - self._time:
                    spent, period = max(0, spent - before.get((step.job_id, step.step), 0)), now - self._time
                if period:
                    self._cpus[step.job_id] = self._cpus.get(step.job_id, 0) + spent / period
            self._time, self._steps = now, steps
        return self._cpus


def measured_jobs(view: View) -> list[JobUsage]:
    running = {job.id: (cohort, job) for cohort in view.running for job in cohort.jobs}
    cpus = view.remembered(_Samples).busy_cpus(view, {job.id: job.elapsed for _, job in running.values()})
    measured = []
    for job_id, steps in group_by(view.snapshot.usage, lambda step: step.job_id).items():
        if job_id in running:
            amounts: dict[str, float] = {"memory": sum(step.memory for step in steps)}
            measured.append(
                JobUsage(*running[job_id], amounts | ({"cpu": cpus[job_id]} if job_id in cpus else {}))
            )
    return measured


def usage_by_queue(
    view: View, points: Callable[[str, Sequence[JobUsage]], Iterator[Point]]
) -> Breakdown[Sequence[JobUsage]]:
    return Breakdown(group_by(measured_jobs(view), lambda usage: usage.cohort.queue), points, len, joined)


@family.reads("usage", "jobs")
def measure_usage(view: View) -> Iterator[Item]:
    def points(queue: str, jobs: Sequence[JobUsage]) -> Iterator[Point]:
        for cohort, _, amounts in jobs:
            for resource, amount in amounts.items():
                yield USAGE, (queue, cohort.pool, cohort.priority_class, resource), amount

    yield usage_by_queue(view, points)
