"""The running totals behind counters and histograms. The state file keeps them.

A reading has three steps. Families `add` what happened. They `offer` the series to the budget, like those
of a gauge. Then `publish` shows the growth in the series that the budget kept, and moves that of the others
to OTHER. Only growth that has not been shown ever moves, so each second counts once, and no series falls.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, sub

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.engine.series import OTHER, DeclaredMetric, Foldable, HistogramPoint, Key, Point, SeriesId
from otel_slurm.model.names import NONE
from otel_slurm.state.tables import Tables
from otel_slurm.support.grouping import group_by, joined

# The attributes that name a member. The queue and the user are folded first, so that sums by pool stay whole.
_OWNER = ("queue", "user")
_MEMBER = (*_OWNER, "pool", "priority_class", "rpc")
_NAMING_USERS = ("user:", "slurm.user.")  # how the stored names of such totals begin

# In seconds that the agent has run, so that neither a long stop nor a jump of the clock ends a series.
_HALF_LIFE = 3600  # of a member's size
_ENDS_AFTER = 7 * 86400
_FORGOTTEN_AFTER = 90 * 86400


class _Total(Struct, array_like=True, gc=False):
    """The running total behind one series of a counter or a histogram."""

    value: int | float = 0
    shown: int | float | None = None  # the value that was last published
    counts: list[int] = []  # of a histogram's buckets
    shown_counts: list[int] = []
    ended: bool = False  # it was folded, or is long idle
    hold: int = 0  # the readings for which it is yet to stay as it was shown
    recent: float = 0  # its growth, fading with the half-life
    idle: float = 0  # seconds since it was last added to
    started: float | None = None  # None if it started with the store
    moved: int | float = 0  # all that it has handed to OTHER
    moved_counts: list[int] = []

    def __post_init__(self) -> None:
        if len(self.shown_counts) < len(self.counts):  # it is new, or from a file that lacks the field
            self.shown_counts = [count if self.shown == self.value else 0 for count in self.counts]
        self.moved_counts = self.moved_counts or [0] * len(self.counts)

    @property
    def has_series(self) -> bool:
        return self.shown is not None and not self.ended


class _Stored(Struct):
    """All of one cluster's totals, as the state file holds them."""

    started: float
    totals: dict[str, list[tuple[Key, _Total]]] = {}  # by metric name
    forgot_at: float | None = None  # a total that is new since then may have had a higher value before


class Baseline(Struct):
    """What counters of Slurm's own showed at the last reading, each under a digest of its name."""

    since: int | None = None  # Slurm's last reset
    daily: dict[str, int] = {}  # Slurm resets these at midnight
    lasting: dict[str, int] = {}  # and these only when it restarts, or on `sdiag --reset`
    witnesses: dict[str, int] = {}  # if one of these falls, Slurm has reset the lasting counters too


@dataclass(frozen=True)
class CounterRules:
    """What the settings say about counters."""

    max_series: int
    metrics: Collection[DeclaredMetric]  # those that are on; no other is counted
    is_single_reading: bool = False
    queue_field: str = "account"
    # By attribute. What was counted before its account or pool was excluded stays stored, but unseen.
    excluded: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)


class CounterStore:
    """One cluster's totals, which families add to and offer to the budget."""

    def __init__(self, rules: CounterRules, tables: Tables) -> None:
        self.metrics: set[DeclaredMetric] = set()  # all that were ever offered
        self._rules = rules
        self._table = tables.open("counters", str, _Stored)
        self.baselines = tables.open("baselines", str, Baseline)  # by family
        self._baselines_at_start = dict(self.baselines.rows)
        stored = self._table.rows.get("all") or _Stored(time.time())
        self.started, self._forgot_at = stored.started, stored.forgot_at
        self._totals = {name: dict(totals) for name, totals in stored.totals.items()}
        self._totals_of = {m: self._totals.setdefault(self._stored_name(m), {}) for m in rules.metrics}
        self._time: float | None = None
        self._offered: list[SeriesId] = []
        # The values that histograms have observed, until a point hands them on.
        self._observed: dict[SeriesId, list[float]] = defaultdict(list)
        self._forget_users_not_needed()

    def begin_reading(self, now: float) -> None:
        """Ages the totals, and forgets the longest idle of those that have no series."""
        seconds = min(max(0, now - (self._time or now)), _HALF_LIFE)
        self._time, self._offered, fading = now, [], 0.5 ** (seconds / _HALF_LIFE)
        ended = []
        for totals in self._totals.values():
            for key, total in list(totals.items()):
                total.recent *= fading
                total.idle += seconds
                total.ended |= total.idle > _ENDS_AFTER
                if total.idle > _FORGOTTEN_AFTER:
                    self._forget(totals, key)
                elif total.ended and total.value <= (total.shown or 0):
                    ended.append((totals, key, total))
        # Members that never had a series must not crowd out the totals that others will go on from.
        for alike in group_by(ended, lambda row: row[2].shown is None).values():
            alike.sort(key=lambda row: (row[2].idle, -row[2].recent))
            for totals, key, _ in alike[self._rules.max_series :]:
                self._forget(totals, key)

    def add(self, metric: DeclaredMetric, key: Key, amount: float) -> None:
        """Adds an amount to a counter. An amount below 0 is set against later growth."""
        if metric in self._totals_of:
            total = self._touch(metric, key)
            total.value += amount
            total.recent += max(0, amount)

    def observe(self, metric: DeclaredMetric, key: Key, value: float) -> None:
        """Counts a value in a histogram."""
        if metric in self._totals_of:
            total = self._touch(metric, key)
            total.counts[bisect_left(metric.bounds, value)] += 1
            total.value += value
            total.recent += 1
            self._observed[metric, key].append(value)

    def has_grown(self, metric: DeclaredMetric) -> bool:
        return any(total.value for total in self._totals_of.get(metric, {}).values())

    def forget(self, metric: DeclaredMetric, unwanted: Callable[[Key], bool] = lambda _: True) -> None:
        """Deletes totals. If they are added to again, they begin from 0, with a new start time."""
        for key in list(filter(unwanted, self._totals_of.get(metric, ()))):
            self._forget(self._totals_of[metric], key)

    def offer(
        self,
        *metrics: DeclaredMetric,
        shows: Callable[[Key], bool] = lambda _: True,
        of_accounts: bool = False,
    ) -> Iterator[Foldable[Sequence[SeriesId]]]:
        """Yields these metrics' series as breakdowns. Those with the same members are folded together."""
        self.metrics.update(metrics)
        offered = [(m, key) for m in metrics for key in self._visible_keys(m) if shows(key)]
        self._offered += offered
        for alike in group_by(offered, _kind_of_member).values():
            yield self._breakdown(alike, of_accounts)

    def publish(
        self, kept: Collection[SeriesId], spare: int, hold: int, failed: Collection[str] = ()
    ) -> Iterator[Point | HistogramPoint]:
        """The points of the series that the budget kept. Those of `failed` families wait.

        `increase` sees only steps between two samples. So a series that begins or returns stays as it was
        for `hold` readings, and one that ends repeats its last value, as far as the `spare` room goes.
        """
        folded = [each for each in self._offered if each not in kept and each[0].family not in failed]
        showing = [each for each in kept if each[0] in self.metrics]
        present = {metric for metric, _ in showing}
        # Recently active series go first, as they need the spare room most. Those with OTHER go last, since
        # they receive the growth of the rest.
        for metric, key in sorted(folded, key=lambda each: (each[1].count(OTHER), self._total(*each).idle)):
            total = self._total(metric, key)
            self._move_growth(metric, key)
            if total.has_series and metric.width <= spare and metric in present:
                spare -= metric.width
                yield self._point(metric, key)
            total.ended = True
        for metric, key in showing:
            total = self._totals_of[metric].get(key) or self._touch(metric, key)
            if not total.has_series:
                total.hold, total.shown, total.ended = hold, total.shown or 0, False
                total.idle = 0 if total.idle > _ENDS_AFTER else total.idle
            if total.hold:
                total.hold -= 1
            else:
                total.shown, total.shown_counts = max(total.value, total.shown or 0), list(total.counts)
            yield self._point(metric, key)

    def take_up_later(self, later: Tables) -> None:
        """Raises the totals to what a later copy of them had shown, once a restored backup has caught up."""
        stored = later.open("counters", str, _Stored).rows.get("all")
        metric_named = {self._stored_name(metric): metric for metric in self._totals_of}
        for name, rows in stored.totals.items() if stored and stored.started == self.started else ():
            totals = self._totals.setdefault(name, {})
            later_totals = dict(rows)
            if any(theirs.ended for _, theirs in rows):  # the copy may have forgotten some that were folded
                missing = totals.keys() - later_totals.keys()
                later_totals |= {key: replace(totals[key], ended=True) for key in missing}
            for key, theirs in sorted(later_totals.items(), key=lambda row: row[0].count(OTHER)):
                own = totals.get(key) or _Total(counts=[0] * len(theirs.counts))
                total = totals[key] = replace(theirs, value=own.value, counts=own.counts)
                metric = metric_named.get(name)
                counts = list(map(sub, theirs.moved_counts, own.moved_counts))
                folded_since = _Total(theirs.moved - own.moved, counts=counts)
                if metric and theirs.ended:  # what the catch-up gave it has been shown under OTHER
                    self._move_growth(metric, key)
                elif metric and (folded_since.value > 0 or any(counts)):  # the same, for a part of it
                    self._move_growth(metric, key, most=folded_since)
                total.value = max(total.value, theirs.shown or 0)
                total.counts = list(map(max, total.counts, theirs.shown_counts))
                total.moved, total.moved_counts = theirs.moved, theirs.moved_counts
        self._forget_users_not_needed()

    def baseline_before(self, family: str, now: Baseline) -> Baseline:
        """Gives what Slurm's counters showed at the last reading.

        An agent's first reading counts from `now`, or Slurm's totals would look like a burst. A single
        reading counts from 0, and so shows those totals.
        """
        return self.baselines.rows.get(family) or (Baseline() if self._rules.is_single_reading else now)

    def was_reset_by_slurm(self, family: str) -> bool:
        """Whether Slurm has reset the counters that the family follows, since the state was loaded."""
        first = self._baselines_at_start.get(family)
        return first is not None and first.since != self.baselines.rows[family].since

    def go_on_from_backup(self) -> None:
        """Prepares the totals of a restored backup, where no later copy says what was published.

        It is not known which members were folded since the backup, so OTHER and the ended series begin anew.
        The other series go on from their totals, without being shown as 0 first.
        """
        for totals in self._totals.values():
            for key, total in list(totals.items()):
                if OTHER in key or total.ended:
                    self._forget(totals, key)
                elif total.shown is None or total.hold:
                    total.shown, total.shown_counts, total.hold = max(0, total.value), list(total.counts), 0

    def later_starts(self) -> dict[SeriesId, float]:
        """The start time of each series that may have begun again from 0."""
        every = ((m, key, total) for m in self.metrics for key, total in self._totals_of.get(m, {}).items())
        return {(metric, key): total.started for metric, key, total in every if total.started}

    def prepare_to_save(self) -> None:
        """Puts the totals in their table, for the reading's transaction to save."""
        totals = {name: list(totals.items()) for name, totals in self._totals.items() if totals}
        self._table.put("all", _Stored(self.started, totals, self._forgot_at))

    def _breakdown(self, offered: Sequence[SeriesId], of_accounts: bool) -> Foldable[Sequence[SeriesId]]:
        """Groups the series by member, for the budget to choose from.

        A member's size is its largest share of the recent growth in any one resource or state.
        """
        recent: dict[SeriesId, float] = defaultdict(float)
        shares = {}
        for metric, key in offered:
            shares[metric, key] = self._total(metric, key).recent, (metric, _folded(metric, key, _MEMBER))
            recent[shares[metric, key][1]] += shares[metric, key][0]

        def size(member: Sequence[SeriesId]) -> float:
            return max(own / max(1, recent[column]) for own, column in map(shares.__getitem__, member))

        def points(name: str, member: Sequence[SeriesId]) -> Iterator[Point]:
            """Gives points of 0, which only claim room. The values are set once the budget has decided."""
            return ((m, _folded(m, key, _MEMBER) if name == OTHER else key, 0) for m, key in member)

        members = group_by(offered, _member)
        had_series = {name for name, own in members.items() if any(self._total(*s).has_series for s in own)}
        return Foldable(members, points, size, joined, had_series=had_series, of_accounts=of_accounts)

    def _move_growth(self, metric: DeclaredMetric, key: Key, most: _Total | None = None) -> None:
        """Hands what a folded series has not shown to the one that it is folded into."""
        # A new series for the pool would get its room in the next reading, and a single reading has none.
        into = key if self._rules.is_single_reading else _folded(metric, key, _OWNER)
        into = _folded(metric, key, _MEMBER) if into == key else into
        total = self._total(metric, key)
        amount = total.value - (total.shown or 0)
        counts = list(map(sub, total.counts, total.shown_counts))
        if most:
            amount, counts = min(amount, most.value), list(map(min, counts, most.counts))
        if into != key and (amount or any(counts)):
            other = self._touch(metric, into)
            other.value += amount
            other.counts = list(map(add, other.counts, counts))
            other.recent += sum(counts) or max(0, amount)
            total.value = total.value - amount if most else total.shown or 0
            total.counts = list(map(sub, total.counts, counts))
            total.moved, total.moved_counts = total.moved + amount, list(map(add, total.moved_counts, counts))
            if observed := self._observed.pop((metric, key), None):
                self._observed[metric, into] += observed

    def _point(self, metric: DeclaredMetric, key: Key) -> Point | HistogramPoint:
        total = self._total(metric, key)
        if not metric.bounds:
            return metric, key, float(total.shown or 0) if metric.is_float else total.shown or 0
        observed = self._observed.pop((metric, key), ())
        return HistogramPoint(metric, key, tuple(total.shown_counts), total.shown or 0, observed)

    def _total(self, metric: DeclaredMetric, key: Key) -> _Total:
        return self._totals_of[metric][key]

    def _touch(self, metric: DeclaredMetric, key: Key) -> _Total:
        """Gives the series' total, which it makes if need be, and marks it as just used."""
        totals = self._totals_of[metric]
        if key not in totals:
            empty = [0] * (len(metric.bounds) + 1) if metric.bounds else []
            totals[key] = _Total(counts=empty, started=self._forgot_at)
        totals[key].idle = 0
        return totals[key]

    def _visible_keys(self, metric: DeclaredMetric) -> list[Key]:
        """The keys of the metric's series that are neither long idle nor excluded."""
        keys = [key for key, total in self._totals_of.get(metric, {}).items() if total.idle <= _ENDS_AFTER]
        for place, name in enumerate(metric.attributes):
            if excludes := self._rules.excluded.get(name):
                hidden = set(filter(excludes, {key[place] for key in keys} - {OTHER, NONE}))
                keys = [key for key in keys if key[place] not in hidden]
        return keys

    def _stored_name(self, metric: DeclaredMetric) -> str:
        """The name under which a metric's totals are stored.

        Each meaning of `queue` has totals of its own, so that a change of that setting cannot mix them.
        """
        field = self._rules.queue_field
        return (
            f"{field}:{metric.name}" if field != "account" and "queue" in metric.attributes else metric.name
        )

    def _forget_users_not_needed(self) -> None:
        """Deletes the totals that name a user, where their metric is off or that user is excluded."""
        in_use = set(map(self._stored_name, self._totals_of))
        excludes = self._rules.excluded.get("queue")
        for name, totals in self._totals.items():
            for key in list(totals) if name.startswith(_NAMING_USERS) else ():
                is_excluded = excludes and name.startswith("user:") and key[0] != OTHER and excludes(key[0])
                if name not in in_use or is_excluded:
                    self._forget(totals, key)

    def _forget(self, totals: dict[Key, _Total], key: Key) -> None:
        if totals.pop(key).shown:
            self._forgot_at = time.time()


def _folded(metric: DeclaredMetric, key: Key, attributes: Collection[str]) -> Key:
    """The key with OTHER in place of these attributes' values."""
    return tuple(
        OTHER if name in attributes else value for name, value in zip(metric.attributes, key, strict=True)
    )


def _names(series: SeriesId) -> dict[str, str]:
    """The attributes that tell whose series it is."""
    pairs = zip(series[0].attributes, series[1], strict=True)
    return {name: value for name, value in pairs if name in _MEMBER and value != OTHER}


def _member(series: SeriesId) -> str:
    return "\n".join(_names(series).values()) or OTHER


def _kind_of_member(series: SeriesId) -> tuple[str, ...]:
    return tuple(_names(series))
