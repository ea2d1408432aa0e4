"""Turns cohorts into breakdowns, and tallies into points."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter

from otel_slurm.engine.series import DeclaredMetric, Foldable, Key, Point
from otel_slurm.support.grouping import group_by, joined
from otel_slurm.view.cohorts import Cohort, jobs_in
from otel_slurm.view.tally import Summary, Tally, summary

AGE_BOUNDS = (60, 600, 1800, 3600, 10800, 43200, 86400, 172800, 604800)


def cohorts_by(
    label: Callable[[Cohort], str],
    cohorts: Iterable[Cohort],
    points: Callable[[str, Sequence[Cohort]], Iterable[Point]],
) -> Foldable[Sequence[Cohort]]:
    """Makes a breakdown of the cohorts by `label`. The members with the fewest jobs are folded first."""
    return Foldable(group_by(cohorts, label), points, jobs_in, joined)


def by_queue(
    cohorts: Iterable[Cohort], points: Callable[[str, Sequence[Cohort]], Iterable[Point]]
) -> Foldable[Sequence[Cohort]]:
    return cohorts_by(attrgetter("queue"), cohorts, points)


def statistic_points(metric: DeclaredMetric, key: Key, tally: Tally) -> Iterator[Point]:
    """Gives the min, median, mean and max. The metric's last attribute is `statistic`."""
    if found := summary(tally):
        for statistic, value in zip(Summary._fields, found, strict=True):
            yield metric, (*key, statistic), value


def bucket_points(metric: DeclaredMetric, key: Key, tally: Tally) -> Iterator[Point]:
    """Gives the cumulative count for each age bound. The metric's last attribute is `le`."""
    if tally:
        counts = [0] * (len(AGE_BOUNDS) + 1)
        for value, weight in tally.items():
            counts[bisect_left(AGE_BOUNDS, value)] += weight
        for bound, count in zip((*map(str, AGE_BOUNDS), "+Inf"), accumulate(counts), strict=True):
            yield metric, (*key, bound), count
