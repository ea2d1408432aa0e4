"""What a family's functions give: points, and breakdowns that the series budget may shorten."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

Member = TypeVar("Member")

OTHER = "(other)"
Q = ("queue", "pool", "priority_class")
_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes"}


@dataclass(frozen=True, eq=False)
class Metric:
    family: str
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    unit: str
    attributes: tuple[str, ...]
    description: str
    final_zero: bool = False  # a series that vanishes is sent once more, as 0
    first_zero: bool = False  # a new series is sent as 0 first
    bounds: tuple[int, ...] = ()

    @property
    def prometheus_name(self) -> str:
        suffix = _UNIT_SUFFIXES.get(self.unit, "") + ("_total" if self.kind == "counter" else "")
        return self.name.replace(".", "_") + suffix

    @property
    def width(self) -> int:
        """Series for each set of attributes: a histogram has its buckets, +Inf, the sum and the count."""
        return len(self.bounds) + 3 if self.bounds else 1


Key = tuple[str, ...]  # the values of a metric's attributes, in their order
Point = tuple[Metric, Key, float]  # points with the same metric and key are added up


@dataclass(frozen=True)
class HistogramPoint:
    metric: Metric
    key: Key
    counts: tuple[int, ...]
    sum: float
    added: Sequence[float]  # since the last reading


@dataclass(frozen=True)
class Breakdown(Generic[Member]):
    """Series for each queue, user, node or job. The largest members keep theirs when not all fit."""

    members: Mapping[str, Member]
    points: Callable[[str, Member], Iterable[Point]]
    size: Callable[[Member], float] = lambda _: 1
    merge: Callable[[Iterable[Member]], Member] | None = None  # folds the rest into OTHER; None cuts it
    cap: tuple[str, int] | None = None  # a setting that limits the members, and its value


Item = Point | HistogramPoint | Breakdown[Any]
