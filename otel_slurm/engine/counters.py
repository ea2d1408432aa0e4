"""The running totals behind counters and histograms. They last as long as the agent, and never fall."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_slurm.engine.spec import OTHER, HistogramPoint, Key, MetricSpec, Point

# A counter's series stays for good, so each family may spend only a share of max_series on them. When the
# share for series that name a queue or user is spent, new ones get OTHER there; then likewise for pools.
_FOLDING_STEPS = (
    (("queue", "user"), 0.15),
    (("pool", "priority_class"), 0.2),
)


@dataclass(slots=True)
class _Total:
    value: float = 0
    counts: list[int] = field(default_factory=list)  # of a histogram's buckets
    added: list[float] = field(default_factory=list)  # to a histogram, since the last reading
    published: bool = False


class CounterStore:
    def __init__(self, max_series: int, repeating: bool) -> None:
        self.repeating = repeating  # false for a single reading, which holds no new series at 0
        self.folded: dict[str, set[str]] = defaultdict(set)  # names by family; cleared for each reading
        self._max_series = max_series
        self._totals: dict[MetricSpec, dict[Key, _Total]] = defaultdict(dict)
        self._spent: Counter[tuple[str, tuple[str, ...]]] = Counter()  # by family and folding step

    def place(self, key: Key, *metrics: MetricSpec) -> Key:
        """The key to count under, the same for all of `metrics`: this one, or a folded one."""
        first = metrics[0]
        width = sum(metric.width for metric in metrics)
        for attributes, share in _FOLDING_STEPS:
            if key in self._totals[first]:
                break
            pairs = zip(first.attributes, key, strict=True)
            folded = tuple(OTHER if attribute in attributes else value for attribute, value in pairs)
            if folded == key:
                continue
            if self._spent[first.family, attributes] + width <= share * self._max_series:
                self._spent[first.family, attributes] += width
                break
            self.folded[first.family].add(key[0])
            key = folded
        for metric in metrics:
            self._totals[metric].setdefault(key, _Total())
        return key

    def add(self, metric: MetricSpec, key: Key, amount: float) -> None:
        self._totals[metric][self.place(key, metric)].value += amount

    def observe(self, metric: MetricSpec, key: Key, value: float) -> None:
        total = self._totals[metric][self.place(key, metric)]
        total.counts = total.counts or [0] * (len(metric.bounds) + 1)
        total.counts[bisect_left(metric.bounds, value)] += 1
        total.value += value
        total.added.append(value)

    def points(self, *metrics: MetricSpec) -> Iterator[Point | HistogramPoint]:
        for metric in metrics:
            for key, total in self._totals[metric].items():
                held_at_zero = metric.first_zero and self.repeating and not total.published
                total.published = True
                value = 0 if held_at_zero else total.value
                if metric.bounds:
                    counts = (0,) * len(total.counts) if held_at_zero else tuple(total.counts)
                    yield HistogramPoint(metric, key, counts, value, total.added)
                    total.added = []
                else:
                    yield metric, key, value
