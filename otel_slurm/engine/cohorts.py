"""Alike jobs, taken together: families work through thousands of these, not through every job."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Literal

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.spec import Foldable, Point
from otel_slurm.engine.tally import Tally, ages_since, delays_until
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
        ages = ages_since(dict(self._weighted(times, per_record)), self._now)
        if not per_record:
            self._ages = ages
        return ages

    def delays(self, per_record: bool = False) -> Tally:
        """Until the expected start, where Slurm has one in the future."""
        return delays_until(dict(self._weighted([job.start for job in self.jobs], per_record)), self._now)

    def times(self, field: Literal["submit", "eligible", "start"]) -> Iterable[tuple[int, int]]:
        """Each known time of this kind, and how many jobs have it."""
        return self._weighted([getattr(job, field) for job in self.jobs])

    def shape(self) -> int:
        """The same for alike pending requests. Queues stay apart, so that folding keeps the sum."""
        spec = self.spec
        amounts = frozenset(spec.resources.items()), frozenset(spec.gpus.items())
        return hash((self.queue, self.pools, spec.qos, amounts, spec.constraints, spec.reservation))

    def _weighted(self, times: list[int | None], per_record: bool = False) -> Iterable[tuple[int, int]]:
        if times[0] and times.count(times[0]) == len(times):  # as when they were submitted together
            return [(times[0], len(times) if per_record else self.tasks)]
        weights: dict[int, int] = {}
        for time, job in zip(times, self.jobs, strict=True):
            if time is not None:
                weights[time] = weights.get(time, 0) + (1 if per_record else job.tasks)
        return weights.items()


def cohorts_of(jobs: Iterable[Job], settings: ClusterSettings, now: int) -> list[Cohort]:
    """Without the jobs that are excluded."""
    cohorts = []
    for spec, alike in group_by(jobs, attrgetter("spec")).items():
        if place := settings.place_of(spec):
            cohorts.append(Cohort(spec, alike, *place, now))
    return cohorts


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


def resource_kinds(cohort: Cohort) -> tuple[str, ...]:
    """The parts of `by_resource` that it is in."""
    return ("cpu", "gpu") if cohort.spec.gpus else ("cpu",)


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
    return len({cohort.shape() for cohort in cohorts if cohort.spec.state == "pending"})
