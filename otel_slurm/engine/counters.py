"""The running totals behind counters and histograms. They never fall, and the state file keeps them."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from otel_slurm.engine.spec import OTHER, HistogramPoint, Key, MetricSpec, Point
from otel_slurm.state.tables import Tables

# A counter's series stays for good, so each family may spend only a share of max_series on them. When the
# share for series that name a queue or user is spent, new ones get OTHER there; then likewise for pools.
_FOLDING_STEPS = (
    (("queue", "user"), 0.15),
    (("pool", "priority_class"), 0.2),
)


class _Total(Struct, array_like=True, gc=False):
    value: int | float = 0
    shown: int | float | None = None  # the highest value so far; None until it has been published
    counts: list[int] = []  # of a histogram's buckets


class _Stored(Struct):
    started: float
    totals: dict[str, list[tuple[Key, _Total]]] = {}  # by metric name
    spent: dict[str, int] = {}  # series, by family and folding step


class CounterStore:
    def __init__(self, max_series: int, repeating: bool, tables: Tables) -> None:
        self.repeating = repeating  # false for a single reading, which holds no new series at 0
        self.folded: dict[str, set[str]] = defaultdict(set)  # names by family; cleared for each reading
        self.metrics: set[MetricSpec] = set()
        self.off: frozenset[MetricSpec] = frozenset()  # these are not counted, and spend no share
        self._max_series = max_series
        self._table = tables.open("counters", str, _Stored)
        stored = self._table.rows.get("all") or _Stored(time.time())
        self.started = stored.started
        self._spent = Counter(stored.spent)
        self._totals: dict[str, dict[Key, _Total]] = defaultdict(dict)
        self._totals.update({name: dict(totals) for name, totals in stored.totals.items()})
        self._observed: dict[tuple[MetricSpec, Key], list[float]] = defaultdict(
            list
        )  # since the last reading

    def prepare_to_save(self) -> None:
        totals = {name: list(totals.items()) for name, totals in self._totals.items()}
        self._table.put("all", _Stored(self.started, totals, self._spent))

    def place(self, key: Key, *metrics: MetricSpec) -> Key:
        """The key to count under, the same for all of `metrics`: this one, or a folded one."""
        metrics = tuple(metric for metric in metrics if metric not in self.off)
        if not metrics:
            return key
        first = metrics[0]
        width = sum(metric.width for metric in metrics)
        for attributes, share in _FOLDING_STEPS:
            if key in self._totals[first.name]:
                break
            pairs = zip(first.attributes, key, strict=True)
            folded = tuple(OTHER if attribute in attributes else value for attribute, value in pairs)
            if folded == key:
                continue
            step = f"{first.family}/{attributes[0]}"
            if self._spent[step] + width <= share * self._max_series:
                self._spent[step] += width
                break
            self.folded[first.family].add(key[0])
            key = folded
        for metric in metrics:
            self._totals[metric.name].setdefault(key, _Total())
        return key

    def add(self, metric: MetricSpec, key: Key, amount: float) -> None:
        """An amount below 0 is set against later growth."""
        if metric not in self.off:
            self._totals[metric.name][self.place(key, metric)].value += amount

    def observe(self, metric: MetricSpec, key: Key, value: float) -> None:
        if metric in self.off:
            return
        key = self.place(key, metric)
        total = self._totals[metric.name][key]
        total.counts = total.counts or [0] * (len(metric.bounds) + 1)
        total.counts[bisect_left(metric.bounds, value)] += 1
        total.value += value
        self._observed[metric, key].append(value)

    def has_grown(self, metric: MetricSpec) -> bool:
        return any(total.value for total in self._totals[metric.name].values())

    def points(self, *metrics: MetricSpec) -> Iterator[Point | HistogramPoint]:
        self.metrics.update(metrics)
        for metric in metrics:
            for key, total in self._totals[metric.name].items():
                held_at_zero = metric.first_zero and self.repeating and total.shown is None
                total.shown = 0 if held_at_zero else max(total.value, total.shown or 0)
                if metric.bounds:
                    counts = (0,) * len(total.counts) if held_at_zero else tuple(total.counts)
                    yield HistogramPoint(
                        metric, key, counts, total.shown, self._observed.pop((metric, key), ())
                    )
                else:
                    yield metric, key, total.shown
