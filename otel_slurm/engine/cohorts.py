"""Alike jobs, taken together: families work through thousands of these, not through every job."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from otel_slurm.engine.spec import Foldable, Point
from otel_slurm.engine.tally import Tally
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.support.grouping import group_by, joined


class Cohort:
    """The job records that share one JobSpec. With `per_record`, a pending array counts as one job."""

    __slots__ = ("_ages", "_now", "jobs", "pool", "pools", "priority_class", "queue", "spec", "tasks")

    def __init__(self, spec: JobSpec, jobs: list[Job], queue: str, pools: tuple[str, ...], now: int) -> None:
        self.spec = spec
        self.jobs = jobs
        self.tasks = sum([job.tasks for job in jobs])
        self.queue = queue
        self.pools = pools
        self.pool = pools[0]
        self.priority_class = spec.qos[0]
        self._now = now
        self._ages: Tally | None = None

    def ages(self, per_record: bool = False) -> Tally:
        """Since submission while pending, and since the start afterwards."""
        if self._ages is not None and not per_record:
            return self._ages
        pending = self.spec.state == "pending"
        times = [job.submit for job in self.jobs] if pending else [job.start for job in self.jobs]
        ages: dict[int, int] = {}
        for time, weight in self._weighted(times, per_record):
            age = max(0, self._now - time)
            ages[age] = ages.get(age, 0) + weight
        if not per_record:
            self._ages = ages
        return ages

    def waits(self) -> Tally:
        """Since the jobs became eligible to start."""
        times = self._weighted([job.eligible for job in self.jobs])
        return {self._now - time: weight for time, weight in times if time <= self._now}

    def delays(self, per_record: bool = False) -> Tally:
        """Until the expected start, where Slurm has one in the future."""
        times = self._weighted([job.start for job in self.jobs], per_record)
        return {time - self._now: weight for time, weight in times if time > self._now}

    def _weighted(self, times: list[int | None], per_record: bool = False) -> Iterable[tuple[int, int]]:
        """Each known one of the jobs' times, and how many jobs have it."""
        if times[0] and times.count(times[0]) == len(times):  # as when they were submitted together
            return [(times[0], len(times) if per_record else self.tasks)]
        weights: dict[int, int] = {}
        for time, job in zip(times, self.jobs, strict=True):
            if time is not None:
                weights[time] = weights.get(time, 0) + (1 if per_record else job.tasks)
        return weights.items()


def cohorts_by(
    label: Callable[[Cohort], str],
    cohorts: Iterable[Cohort],
    points: Callable[[str, Sequence[Cohort]], Iterable[Point]],
) -> Foldable[Sequence[Cohort]]:
    """A breakdown in which those with the fewest jobs fold first."""
    return Foldable(group_by(cohorts, label), points, lambda group: sum(c.tasks for c in group), joined)


def by_queue(
    cohorts: Iterable[Cohort], points: Callable[[str, Sequence[Cohort]], Iterable[Point]]
) -> Foldable[Sequence[Cohort]]:
    return cohorts_by(lambda cohort: cohort.queue, cohorts, points)


def by_resource(cohorts: Sequence[Cohort]) -> tuple[tuple[str, Sequence[Cohort]], ...]:
    """All jobs count as `cpu`; those with a GPU count as `gpu` too."""
    return ("cpu", cohorts), ("gpu", [cohort for cohort in cohorts if cohort.spec.gpus])


def resource_sizes(cohorts: Iterable[Cohort]) -> dict[str, Tally]:
    """For each resource, how much of it the jobs that have it ask for or hold."""
    sizes: dict[str, dict[int, int]] = defaultdict(dict)
    for cohort in cohorts:
        for resource, amount in cohort.spec.resources.items():
            sizes[resource][amount] = sizes[resource].get(amount, 0) + cohort.tasks
    return dict(sizes)


def count_shapes(cohorts: Iterable[Cohort]) -> int:
    """Distinct pending requests. Those of different queues stay apart, so that folding keeps the sum."""
    return len({_shape(cohort) for cohort in cohorts if cohort.spec.state == "pending"})


def _shape(cohort: Cohort) -> Hashable:
    spec = cohort.spec
    amounts = frozenset(spec.resources.items()), frozenset(spec.gpus.items())
    return cohort.queue, cohort.pools, spec.qos, amounts, spec.constraints, spec.reservation
