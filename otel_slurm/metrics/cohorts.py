"""Alike jobs, taken together: families work through thousands of these, not through every job."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

from otel_slurm.metrics.points import Breakdown, Point
from otel_slurm.metrics.tally import Tally
from otel_slurm.model import Job, JobSpec

Thing = TypeVar("Thing")
Label = TypeVar("Label", bound=Hashable)


class Cohort:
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
        if self._ages is None or per_record:
            pending = self.spec.state == "pending"
            times = [job.submit if pending else job.start for job in self.jobs]
            ages = self._tally(
                [None if time is None else max(0, self._now - time) for time in times], per_record
            )
            if per_record:
                return ages
            self._ages = ages
        return self._ages

    def waits(self) -> Tally:
        """Since the jobs became eligible to start."""
        now = self._now
        return self._tally(
            [now - j.eligible if j.eligible and j.eligible <= now else None for j in self.jobs]
        )

    def delays(self, per_record: bool = False) -> Tally:
        """Until the expected start, where Slurm has one in the future."""
        now = self._now
        return self._tally(
            [j.start - now if j.start and j.start > now else None for j in self.jobs], per_record
        )

    def _tally(self, values: list[int | None], per_record: bool = False) -> Tally:
        tally: dict[int, int] = {}
        for value, job in zip(values, self.jobs, strict=True):
            if value is not None:
                tally[value] = tally.get(value, 0) + (1 if per_record else job.tasks)
        return tally


def group_by(things: Iterable[Thing], label: Callable[[Thing], Label]) -> dict[Label, list[Thing]]:
    groups: dict[Label, list[Thing]] = defaultdict(list)
    for thing in things:
        groups[label(thing)].append(thing)
    return dict(groups)


def joined(groups: Iterable[Sequence[Thing]]) -> Sequence[Thing]:
    return list(chain.from_iterable(groups))


def cohorts_by(
    label: Callable[[Cohort], str],
    cohorts: Iterable[Cohort],
    points: Callable[[str, Sequence[Cohort]], Iterable[Point]],
) -> Breakdown[Sequence[Cohort]]:
    """A breakdown in which those with the fewest jobs fold first."""
    return Breakdown(group_by(cohorts, label), points, lambda group: sum(c.tasks for c in group), joined)


def by_queue(
    cohorts: Iterable[Cohort], points: Callable[[str, Sequence[Cohort]], Iterable[Point]]
) -> Breakdown[Sequence[Cohort]]:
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
    return len(
        {
            (
                c.queue,
                c.pools,
                s.qos,
                frozenset(s.resources.items()),
                frozenset(s.gpus.items()),
                s.constraints,
                s.reservation,
            )
            for c in cohorts
            if (s := c.spec).state == "pending"
        }
    )
