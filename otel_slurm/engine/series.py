"""A metric's declaration, and what a family's functions give for it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar

Member = TypeVar("Member")

OTHER = "(other)"  # stands for all the accounts, users or pools that were folded together
Q = ("queue", "pool", "priority_class")  # the attributes of most metrics: account, partition and QOS
_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes"}


@dataclass(frozen=True, eq=False)
class DeclaredMetric:
    """A metric's name, kind and attributes. A family declares it once, and it compares by identity."""

    family: str
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    unit: str
    attributes: tuple[str, ...]
    description: str
    final_zero: bool = False  # a series that vanishes is sent once more, as 0
    is_float: bool = False  # a counter that OTLP carries as a double, from its first 0 on
    needs_two_readings: bool = False  # a counter of what happens between readings, so `once` lacks it
    bounds: tuple[int, ...] = ()  # of a histogram's buckets
    open_ended: bool = False  # a key goes on with the name and the value of each further attribute

    @property
    def prometheus_name(self) -> str:
        suffix = _UNIT_SUFFIXES.get(self.unit, "") + ("_total" if self.kind == "counter" else "")
        return self.name.replace(".", "_") + suffix

    @cached_property
    def width(self) -> int:
        """How many series one key makes. A histogram has its buckets, +Inf, the sum and the count."""
        return len(self.bounds) + 3 if self.bounds else 1


Key = tuple[str, ...]  # the values of a metric's attributes, in their order
Point = tuple[DeclaredMetric, Key, float]  # points with the same metric and key are added up
SeriesId = tuple[DeclaredMetric, Key]
Series = dict[SeriesId, float]


def summed(points: Iterable[Point]) -> Series:
    series: Series = {}
    for metric, key, value in points:
        series[metric, key] = series.get((metric, key), 0) + value
    return series


def cost_of(series: Iterable[SeriesId]) -> int:
    """Counts the series as Prometheus does, with several for each histogram."""
    return sum([metric.width for metric, _ in series])


@dataclass(frozen=True)
class HistogramPoint:
    metric: DeclaredMetric
    key: Key
    counts: tuple[int, ...]
    sum: float
    added: Sequence[float]  # the values observed since the last reading


class Cap(NamedTuple):
    """A setting that limits the number of members, whatever room the budget has."""

    setting: str
    members: int


@dataclass(frozen=True)
class Foldable(Generic[Member]):
    """Series for each queue, user, node or job. The largest members keep theirs when not all fit."""

    members: Mapping[str, Member]
    points: Callable[[str, Member], Iterable[Point]]
    size: Callable[[Member], float] = lambda _: 1
    merge: Callable[[Iterable[Member]], Member] | None = None  # folds the rest into OTHER; None cuts it
    cap: Cap | None = None
    of_accounts: bool = False  # a part of the accounts' totals, of which each account keeps all or none
    had_series: Collection[str] | None = None  # given by counters, which remember that across a restart


Item = Point | Foldable[Any]
