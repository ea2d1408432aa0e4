"""Exact statistics over values with weights, so that an array is never expanded."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate
from operator import mul
from typing import NamedTuple

Tally = Mapping[int, int]  # value to weight


class Summary(NamedTuple):
    min: float
    median: float
    mean: float
    max: float


def ages_since(times: Tally, now: int) -> Tally:
    """The age of each time, which is 0 for a time in the future."""
    ages = {now - time: weight for time, weight in times.items() if time < now}
    if len(ages) < len(times):
        ages[0] = sum(times.values()) - sum(ages.values())
    return ages


def waits_since(eligible: Tally, now: int) -> Tally:
    """How long the jobs that are eligible by now have waited."""
    return {now - time: weight for time, weight in eligible.items() if time <= now}


def delays_until(starts: Tally, now: int) -> Tally:
    """How long it is until the starts that lie in the future."""
    return {time - now: weight for time, weight in starts.items() if time > now}


def weighted_sum(tally: Tally) -> int:
    return int(sum(map(mul, tally, tally.values())))


def summary(tally: Tally) -> Summary | None:
    if not tally:
        return None
    values = sorted(tally)
    ranks = list(accumulate(map(tally.__getitem__, values)))
    count = ranks[-1]
    low, high = (values[bisect_left(ranks, rank)] for rank in ((count + 1) // 2, count // 2 + 1))
    return Summary(values[0], (low + high) / 2, weighted_sum(tally) / count, values[-1])
