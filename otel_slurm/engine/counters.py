"""The running totals behind counters and histograms. They never fall, and the state file keeps them."""

import logging
import math
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from otel_slurm.engine.spec import OTHER, HistogramPoint, Key, MetricSpec, Point
from otel_slurm.model.names import NONE
from otel_slurm.state.tables import Tables

log = logging.getLogger(__name__)

_OWNER = ("queue", "user")
_POOL = ("pool", "priority_class")

# A counter's series stays for good, so each family may spend only a share of max_series on each kind. The
# shares are separate, so that detail cannot use up the room of an account that has yet to appear. A new
# series whose share is spent is folded: first its pool, then its owner instead, then both.
_OWNER_AND_POOL, _ONLY_OWNER, _ONLY_POOL = "queue+pool", "queue", "pool"  # the state file has these names
_SHARES = {_OWNER_AND_POOL: 0.1, _ONLY_OWNER: 0.2, _ONLY_POOL: 0.2}
_KEPT_FOR_NEW_ACCOUNTS = 0.1  # the share that counters of detail leave free
_FOLDING_STEPS = ((), _POOL, _OWNER, _POOL + _OWNER)


class _Total(Struct, array_like=True, gc=False):
    value: int | float = 0
    shown: int | float | None = None  # the highest value so far; None until it has been published
    counts: list[int] = []  # of a histogram's buckets


class _Stored(Struct):
    started: float
    totals: dict[str, list[tuple[Key, _Total]]] = {}  # by metric name
    spent: dict[str, int] = {}  # series, by family and kind


@dataclass(frozen=True)
class CounterRules:
    """What the settings say about counters."""

    max_series: int
    queue_field: str = "account"
    per_account: Collection[str] = ()  # the families whose series for each queue are no detail
    off: Collection[MetricSpec] = ()  # these are not counted, and spend no share
    # By attribute. What was counted before its queue or pool was excluded stays stored, but unseen.
    excluded: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)


class CounterStore:
    def __init__(self, rules: CounterRules, repeating: bool, tables: Tables) -> None:
        self.repeating = repeating  # false for a single reading, which holds no new series at 0
        self.folded: dict[str, set[str]] = defaultdict(set)  # names by family; cleared for each reading
        self.metrics: set[MetricSpec] = set()
        self._rules = rules
        self._table = tables.open("counters", str, _Stored)
        stored = self._table.rows.get("all") or _Stored(time.time())
        self.started = stored.started
        self._spent = Counter(stored.spent)
        self._room_for_detail = math.inf
        self._totals: dict[str, dict[Key, _Total]] = defaultdict(dict)
        self._totals.update({name: dict(totals) for name, totals in stored.totals.items()})
        # What histograms have seen since the last reading.
        self._observed: dict[tuple[MetricSpec, Key], list[float]] = defaultdict(list)
        self._warn_of_a_lowered_budget()

    def prepare_to_save(self) -> None:
        totals = {name: list(totals.items()) for name, totals in self._totals.items()}
        self._table.put("all", _Stored(self.started, totals, self._spent))

    def note_room_for_detail(self, series: int) -> None:
        """What the budget had left after the accounts. New counters of detail must fit into it."""
        self._room_for_detail = series - _KEPT_FOR_NEW_ACCOUNTS * self._rules.max_series

    def place(self, key: Key, *metrics: MetricSpec) -> Key:
        """The key to count under, the same for all of `metrics`: this one, or a folded one."""
        metrics = tuple(metric for metric in metrics if metric not in self._rules.off)
        if not metrics:
            return key
        first = metrics[0]
        known = self._totals_of(first)
        if key in known:
            return key
        width = sum(metric.width for metric in metrics)
        wanted = dict(zip(first.attributes, key, strict=True))
        for names in _FOLDING_STEPS:
            attributes = {name: OTHER if name in names else value for name, value in wanted.items()}
            placed = tuple(attributes.values())
            if placed in known or self._spend(first, _kind(attributes), width):
                break
        if placed != key:
            self.folded[first.family].add(wanted.get("queue") or wanted.get("user") or wanted.get("pool", ""))
        for metric in metrics:
            self._totals_of(metric).setdefault(placed, _Total())
        return placed

    def add(self, metric: MetricSpec, key: Key, amount: float) -> None:
        """An amount below 0 is set against later growth."""
        if metric not in self._rules.off:
            self._totals_of(metric)[self.place(key, metric)].value += amount

    def observe(self, metric: MetricSpec, key: Key, value: float) -> None:
        if metric in self._rules.off:
            return
        key = self.place(key, metric)
        total = self._totals_of(metric)[key]
        total.counts = total.counts or [0] * (len(metric.bounds) + 1)
        total.counts[bisect_left(metric.bounds, value)] += 1
        total.value += value
        self._observed[metric, key].append(value)

    def has_grown(self, metric: MetricSpec) -> bool:
        return any(total.value for total in self._totals_of(metric).values())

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
        totals: Iterable[tuple[Key, _Total]] = self._totals_of(metric).items()
        for place, name in enumerate(metric.attributes):
            if excludes := self._rules.excluded.get(name):
                values = {key[place] for key, _ in totals} - {OTHER, NONE}
                hidden = set(filter(excludes, values))
                totals = [(key, total) for key, total in totals if key[place] not in hidden]
        return totals

    def _totals_of(self, metric: MetricSpec) -> dict[Key, _Total]:
        return self._totals[self._stored_name(metric.name, metric)]

    def _stored_name(self, name: str, metric: MetricSpec) -> str:
        """Each meaning of `queue` has totals and shares of its own, so that a change cannot mix them."""
        field = self._rules.queue_field
        return f"{field}:{name}" if field != "account" and "queue" in metric.attributes else name

    def _spend(self, metric: MetricSpec, kind: str | None, series: int) -> bool:
        """False if there is no room for them."""
        if kind is None:
            return True
        share = self._stored_name(f"{metric.family}/{kind}", metric)
        if self._spent[share] + series > _SHARES[kind] * self._rules.max_series:
            return False
        is_detail = kind != _ONLY_POOL and metric.family not in self._rules.per_account
        if is_detail and series > self._room_for_detail:
            return False
        self._room_for_detail -= series
        self._spent[share] += series
        return True

    def _warn_of_a_lowered_budget(self) -> None:
        for share, series in self._spent.items():
            family, _, kind = share.partition("/")
            if series > _SHARES[kind] * self._rules.max_series:
                log.warning(
                    "%d series of the family %s were counted under a higher max_series, and keep their room; "
                    "if accounts are folded for that, raise it again or disable the family",
                    series,
                    family.rpartition(":")[2],
                )


def _kind(attributes: Mapping[str, str]) -> str | None:
    """Which share a series counts against. None if it names neither an owner nor a pool."""
    named = {name for name, value in attributes.items() if value != OTHER}
    if named.intersection(_OWNER):
        return _OWNER_AND_POOL if named.intersection(_POOL) else _ONLY_OWNER
    return _ONLY_POOL if named.intersection(_POOL) else None
