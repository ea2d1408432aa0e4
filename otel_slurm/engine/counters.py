"""The running totals behind counters and histograms. They never fall, and the state file keeps them."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from otel_slurm.engine.spec import OTHER, HistogramPoint, Key, MetricSpec, Point
from otel_slurm.model.names import NONE
from otel_slurm.state.tables import Tables

_OWNER = ("queue", "user")
_POOL = ("pool", "priority_class")

# A counter's series stays for good, so each family may spend only a share of max_series on each kind. The
# shares are separate, so that detail cannot use up the room of an account that has yet to appear. A new
# series whose share is spent is folded: first its pool, then its owner instead, then both.
_SHARES = {"queue+pool": 0.1, "queue": 0.2, "pool": 0.2}  # the state file has these names
_FOLDING_STEPS = ((), _POOL, _OWNER, _POOL + _OWNER)


class _Total(Struct, array_like=True, gc=False):
    value: int | float = 0
    shown: int | float | None = None  # the highest value so far; None until it has been published
    counts: list[int] = []  # of a histogram's buckets


class _Stored(Struct):
    started: float
    totals: dict[str, list[tuple[Key, _Total]]] = {}  # by metric name
    spent: dict[str, int] = {}  # series, by family and kind


class CounterStore:
    def __init__(self, max_series: int, repeating: bool, tables: Tables) -> None:
        self.repeating = repeating  # false for a single reading, which holds no new series at 0
        self.folded: dict[str, set[str]] = defaultdict(set)  # names by family; cleared for each reading
        self.metrics: set[MetricSpec] = set()
        self.off: frozenset[MetricSpec] = frozenset()  # these are not counted, and spend no share
        # By attribute. What was counted before its queue or pool was excluded stays stored, but unseen.
        self.excluded: Mapping[str, Callable[[str], bool]] = {}
        self._max_series = max_series
        self._table = tables.open("counters", str, _Stored)
        stored = self._table.rows.get("all") or _Stored(time.time())
        self.started = stored.started
        self._spent = Counter(stored.spent)
        self._totals: dict[str, dict[Key, _Total]] = defaultdict(dict)
        self._totals.update({name: dict(totals) for name, totals in stored.totals.items()})
        # What histograms have seen since the last reading.
        self._observed: dict[tuple[MetricSpec, Key], list[float]] = defaultdict(list)

    def prepare_to_save(self) -> None:
        totals = {name: list(totals.items()) for name, totals in self._totals.items()}
        self._table.put("all", _Stored(self.started, totals, self._spent))

    def place(self, key: Key, *metrics: MetricSpec) -> Key:
        """The key to count under, the same for all of `metrics`: this one, or a folded one."""
        metrics = tuple(metric for metric in metrics if metric not in self.off)
        if not metrics:
            return key
        first = metrics[0]
        if key in self._totals[first.name]:
            return key
        width = sum(metric.width for metric in metrics)
        wanted = dict(zip(first.attributes, key, strict=True))
        for names in _FOLDING_STEPS:
            attributes = {name: OTHER if name in names else value for name, value in wanted.items()}
            placed = tuple(attributes.values())
            if placed in self._totals[first.name] or self._spend(first.family, _kind(attributes), width):
                break
        if placed != key:
            self.folded[first.family].add(wanted.get("queue") or wanted.get("user") or wanted.get("pool", ""))
        for metric in metrics:
            self._totals[metric.name].setdefault(placed, _Total())
        return placed

    def _spend(self, family: str, kind: str, series: int) -> bool:
        """False if the family's share for this kind has no room for them."""
        if kind in _SHARES:
            share = f"{family}/{kind}"
            if self._spent[share] + series > _SHARES[kind] * self._max_series:
                return False
            self._spent[share] += series
        return True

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
            for key, total in self._visible_totals(metric):
                held_at_zero = metric.first_zero and self.repeating and total.shown is None
                total.shown = 0 if held_at_zero else max(total.value, total.shown or 0)
                if metric.bounds:
                    counts = (0,) * len(total.counts) if held_at_zero else tuple(total.counts)
                    yield HistogramPoint(
                        metric, key, counts, total.shown, self._observed.pop((metric, key), ())
                    )
                else:
                    yield metric, key, total.shown

    def _visible_totals(self, metric: MetricSpec) -> Iterable[tuple[Key, _Total]]:
        totals: Iterable[tuple[Key, _Total]] = self._totals[metric.name].items()
        for place, name in enumerate(metric.attributes):
            if excludes := self.excluded.get(name):
                values = {key[place] for key, _ in totals} - {OTHER, NONE}
                hidden = set(filter(excludes, values))
                totals = [(key, total) for key, total in totals if key[place] not in hidden]
        return totals


def _kind(attributes: Mapping[str, str]) -> str:
    """Which of _SHARES a series counts against; none if it names neither an owner nor a pool."""
    named = {name for name, value in attributes.items() if value != OTHER}
    return "+".join(names[0] for names in (_OWNER, _POOL) if named.intersection(names))
