"""Exact statistics over values with weights, so that an array is never expanded."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from otel_slurm.engine.spec import Key, MetricSpec, Point

Tally = Mapping[int, int]  # value to weight
AGE_BOUNDS = (60, 600, 1800, 3600, 10800, 43200, 86400, 172800, 604800)


class Summary(NamedTuple):
    min: float
    median: float
    mean: float
    max: float


def merged(tallies: Iterable[Tally]) -> Tally:
    total: dict[int, int] = {}
    for tally in tallies:
        for value, weight in tally.items():
            total[value] = total.get(value, 0) + weight
    return total


def weighted_sum(tally: Tally) -> int:
    return sum(value * weight for value, weight in tally.items())


def summary(tally: Tally) -> Summary | None:
    if not tally:
        return None
    values = sorted(tally)
    ranks = list(accumulate(map(tally.__getitem__, values)))
    count = ranks[-1]
    low, high = (values[bisect_left(ranks, rank)] for rank in ((count + 1) // 2, count // 2 + 1))
    return Summary(values[0], (low + high) / 2, weighted_sum(tally) / count, values[-1])


def statistic_points(metric: MetricSpec, key: Key, tally: Tally) -> Iterator[Point]:
    """The metric's last attribute is `statistic`."""
    if found := summary(tally):
        for statistic, value in zip(Summary._fields, found, strict=True):
            yield metric, (*key, statistic), value


def bucket_points(metric: MetricSpec, key: Key, tally: Tally) -> Iterator[Point]:
    """The metric's last attribute is `le`."""
    if tally:
        counts = [0] * (len(AGE_BOUNDS) + 1)
        for value, weight in tally.items():
            counts[bisect_left(AGE_BOUNDS, value)] += weight
        for bound, count in zip((*map(str, AGE_BOUNDS), "+Inf"), accumulate(counts), strict=True):
            yield metric, (*key, bound), count
