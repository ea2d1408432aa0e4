"""Keeps a cluster within max_series. docs/series-budget.md has the rules."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from otel_slurm.metrics.points import OTHER, Breakdown, HistogramPoint, Item, Key, Metric, Point

SeriesId = tuple[Metric, Key]
Series = dict[SeriesId, float]
_Sent = dict[str, list[SeriesId]]  # for each member that had series of its own, those that need a final zero

_WHOLE = ""  # the member name of series that belong to no breakdown
_OVERTAKING = 2  # how many times larger a member must be to take another's place
_BULKY = 0.25  # of the budget: folded series that take more go altogether, if another family needs room
_HEADROOM = 0.05  # of the budget: left free when admitting members, so that small changes evict nobody


def summed(points: Iterable[Point]) -> Series:
    series: Series = {}
    for metric, key, value in points:
        series[metric, key] = series.get((metric, key), 0) + value
    return series


@dataclass
class Output:
    """What one function of a family gave."""

    id: Hashable
    family: str
    series: Series
    histograms: list[HistogramPoint]
    breakdowns: list[Breakdown[Any]]

    @classmethod
    def of(cls, id: Hashable, family: str, items: Iterable[Item]) -> "Output":
        items = list(items)
        return cls(
            id,
            family,
            summed(item for item in items if isinstance(item, tuple)),
            [item for item in items if isinstance(item, HistogramPoint)],
            [item for item in items if isinstance(item, Breakdown)],
        )


@dataclass
class Fitted:
    series: Series = field(default_factory=dict)
    histograms: list[HistogramPoint] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # members, by family
    limited_by: dict[str, str] = field(default_factory=dict)  # family to the setting that would lift it
    dropped: list[Metric] = field(default_factory=list)

    def series_by_metric(self) -> Counter[Metric]:
        counts = Counter(metric for metric, _ in self.series)
        for point in self.histograms:
            counts[point.metric] += point.metric.width
        return counts


def _with_final_zeros(series: Series, before: Iterable[SeriesId]) -> Series:
    for series_id in before:
        series.setdefault(series_id, 0)
    return series


def _needing_final_zero(series: Series) -> list[SeriesId]:
    return [series_id for series_id, value in series.items() if value and series_id[0].final_zero]


class _Choice:
    """Which members of one breakdown keep their own series. It starts with none."""

    def __init__(self, id: Hashable, family: str, breakdown: Breakdown[Any], before: _Sent) -> None:
        self.id, self.family = id, family
        self._breakdown = breakdown
        self._before = before
        self.kept: dict[str, Series] = {}
        self.rest = self._rest()
        self._all_folded = len(self.rest)
        self.given_up = False
        self.gone: Series = {}
        self.squeezed = bool(breakdown.members)

    def cost(self) -> int:
        return sum(map(len, self.kept.values())) + len(self.rest) + len(self.gone)

    def report(self, fitted: Fitted) -> _Sent:
        parts = {**self.kept, OTHER: self.rest}
        for series in (*parts.values(), self.gone):
            fitted.series |= series
        if left_out := len(self._breakdown.members) - len(self.kept):
            fitted.left_out[self.family] += left_out
            if self.squeezed:
                fitted.limited_by[self.family] = "max_series"
            elif self._breakdown.cap:
                fitted.limited_by[self.family] = self._breakdown.cap[0]
        return {name: _needing_final_zero(series) for name, series in parts.items()}

    def add_zeros_of_the_vanished(self, room: int) -> None:
        vanished = (name for name in self._before if name not in self._breakdown.members and name != OTHER)
        self.gone = dict.fromkeys(
            islice((id for name in vanished for id in self._before[name]), max(0, room)), 0
        )

    def give_up(self) -> set[Metric]:
        """Even the folded series go. Returns their metrics."""
        rest, self.rest, self.given_up = self.rest, {}, True
        return {metric for metric, _ in rest}

    def grow(self, allowance: int, headroom: int) -> None:
        ranked = self._ranked()
        room = allowance - len(self.gone)
        built: dict[str, Series] = {}
        used = 0
        for name in ranked:
            built[name] = self._own(name)
            used += len(built[name])
            if used > room:
                break
        else:
            self.kept = built
            self.rest = self._rest()
            if self.cost() <= allowance:
                self.squeezed = False
                return
        self._choose(ranked, built, room, min(headroom, room // 4))

    def _choose(self, ranked: Sequence[str], built: Mapping[str, Series], room: int, headroom: int) -> None:
        self.kept = {}
        used = self._all_folded  # the most that the rest can take
        admitting = True
        for name in ranked:
            incumbent = name in self._before
            if incumbent or admitting:
                series = built[name] if name in built else self._own(name)
                if used + len(series) <= room - (0 if incumbent else headroom):
                    self.kept[name] = series
                    used += len(series)
                else:
                    admitting = False
        self.rest = self._rest()
        while self.kept and (excess := self.cost() - len(self.gone) - room) > 0:
            while self.kept and excess > 0:
                excess -= len(self.kept.popitem()[1])
            self.rest = self._rest()

    def _ranked(self) -> list[str]:
        size, members = self._breakdown.size, self._breakdown.members
        # A cap of the family's own picks the largest outright.
        bonus = 1 if self._breakdown.cap else _OVERTAKING
        scores = {
            name: size(member) * (bonus if name in self._before else 1) for name, member in members.items()
        }
        scores.pop(OTHER, None)  # an account of that name cannot be told from the rest
        ranked = sorted(scores, key=lambda name: (-scores[name], name not in self._before, name))
        return ranked[: self._breakdown.cap[1]] if self._breakdown.cap else ranked

    def _own(self, name: str) -> Series:
        series = summed(self._breakdown.points(name, self._breakdown.members[name]))
        return _with_final_zeros(series, self._before.get(name, ()))

    def _rest(self) -> Series:
        merge, members = self._breakdown.merge, self._breakdown.members
        rest = [member for name, member in members.items() if name not in self.kept] if merge else []
        series = summed(self._breakdown.points(OTHER, merge(rest))) if merge and rest else {}
        return _with_final_zeros(series, self._before.get(OTHER, ()))


class Budget:
    def __init__(self, max_series: int) -> None:
        self._max_series = max_series
        self._sent: dict[Hashable, _Sent] = {}
        self._last_costs: dict[Hashable, int] = {}

    def fit(self, outputs: Sequence[Output], reserved: int) -> Fitted:
        """Later outputs give way first. `reserved` series are kept free for the caller."""
        fitted = Fitted()
        costs: dict[Hashable, int] = {}
        choices = []
        for output in outputs:
            fitted.series |= _with_final_zeros(output.series, self._sent.get(output.id, {}).get(_WHOLE, ()))
            fitted.histograms += output.histograms
            self._sent[output.id] = {_WHOLE: _needing_final_zero(output.series)}
            costs[output.id] = len(output.series) + sum(point.metric.width for point in output.histograms)
            for index, breakdown in enumerate(output.breakdowns):
                id = (output.id, index)
                choices.append(_Choice(id, output.family, breakdown, self._sent.get(id, {})))
        limit = self._max_series - reserved
        spare = limit - sum(costs.values()) - sum(choice.cost() for choice in choices)
        # A failed source keeps its room, or others would move in and be thrown out when it recovers.
        present = {*costs, *(choice.id for choice in choices)}
        spare -= sum(cost for id, cost in self._last_costs.items() if id not in present)
        self._share_out(choices, spare, fitted)
        for choice in choices:
            self._sent[choice.id], costs[choice.id] = choice.report(fitted), choice.cost()
        self._last_costs |= costs
        if sum(costs.values()) > limit:
            _drop_whole_metrics(fitted, [output.family for output in outputs], limit)
        return fitted

    def _share_out(self, choices: Sequence[_Choice], spare: int, fitted: Fitted) -> None:
        room_left = True
        for position, choice in enumerate(choices):
            if choice.given_up:
                continue
            allowance = spare + choice.cost()
            choice.add_zeros_of_the_vanished(spare)
            later = reversed(choices[position + 1 :])
            bulky = (other for other in later if other.cost() > self._max_series * _BULKY)
            while room_left:
                if allowance >= choice.cost():
                    choice.grow(allowance, int(self._max_series * _HEADROOM))
                if not choice.squeezed:
                    break
                if other := next(bulky, None):
                    allowance += other.cost()
                    fitted.dropped += sorted(other.give_up(), key=lambda metric: metric.name)
                else:
                    room_left = False
            spare = allowance - choice.cost()


def _drop_whole_metrics(fitted: Fitted, families: Sequence[str], limit: int) -> None:
    """The last resort. A metric that is absent misleads nobody, but a part of one would."""
    counts = fitted.series_by_metric()
    excess = counts.total() - limit
    for metric in sorted(
        counts, key=lambda metric: (families.index(metric.family), counts[metric]), reverse=True
    ):
        if excess > 0:
            fitted.dropped.append(metric)
            excess -= counts[metric]
    fitted.series = {key: value for key, value in fitted.series.items() if key[0] not in fitted.dropped}
    fitted.histograms = [point for point in fitted.histograms if point.metric not in fitted.dropped]
