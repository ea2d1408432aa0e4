"""The running totals behind counters and histograms. They last as long as the agent, and never fall."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from otel_slurm.metrics.points import OTHER, HistogramPoint, Key, Metric, Point

Name = TypeVar("Name")

# A series is never given up, so a family may spend only these shares of the budget on each kind.
_SHARES = {("queue", "user"): 0.15, ("pool", "priority_class"): 0.2}


@dataclass(slots=True)
class _Total:
    value: float = 0
    counts: list[int] = field(default_factory=list)
    added: list[float] = field(default_factory=list)
    published: bool = False


class Totals:
    def __init__(self, max_series: int, repeating: bool) -> None:
        self._max_series = max_series
        self.repeating = repeating
        self._totals: dict[Metric, dict[Key, _Total]] = defaultdict(dict)
        self._spent: Counter[tuple[str, tuple[str, ...]]] = Counter()
        self.folded: dict[str, set[str]] = defaultdict(set)  # by family; cleared for each reading

    def place(self, key: Key, *metrics: Metric) -> Key:
        """The key to add under: this one while there is room, then one without its queue, then its pool."""
        family, attributes = metrics[0].family, metrics[0].attributes
        width = sum(metric.width for metric in metrics)
        for kind, share in _SHARES.items():
            folded = tuple(
                OTHER if name in kind else value for name, value in zip(attributes, key, strict=True)
            )
            if key in self._totals[metrics[0]]:
                break
            if folded != key:
                if self._spent[family, kind] + width <= share * self._max_series:
                    self._spent[family, kind] += width
                    break
                self.folded[family].add(key[0])
                key = folded
        for metric in metrics:
            self._totals[metric].setdefault(key, _Total())
        return key

    def add(self, metric: Metric, key: Key, amount: float) -> None:
        self._totals[metric][self.place(key, metric)].value += amount

    def observe(self, metric: Metric, key: Key, value: float) -> None:
        total = self._totals[metric][self.place(key, metric)]
        total.counts = total.counts or [0] * (len(metric.bounds) + 1)
        total.counts[bisect_left(metric.bounds, value)] += 1
        total.value += value
        total.added.append(value)

    def points(self, *metrics: Metric) -> Iterator[Point | HistogramPoint]:
        for metric in metrics:
            for key, total in self._totals[metric].items():
                shown = total.published or not (metric.first_zero and self.repeating)
                total.published = True
                if metric.bounds:
                    counts = tuple(total.counts) if shown else (0,) * len(total.counts)
                    yield HistogramPoint(metric, key, counts, total.value if shown else 0, total.added)
                    total.added = []
                else:
                    yield metric, key, total.value if shown else 0


def increases(now: Mapping[Name, int], before: Mapping[Name, int]) -> dict[Name, int]:
    """How much each of Slurm's own counters grew. One that fell was reset, so all that it shows is new."""
    return {
        name: value if value < before.get(name, 0) else value - before.get(name, 0)
        for name, value in now.items()
    }


def any_fell(now: Mapping[Name, int], before: Mapping[Name, int]) -> bool:
    return any(now.get(name, 0) < value for name, value in before.items())
