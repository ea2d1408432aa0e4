"""Keeps a cluster within max_series. docs/series-budget.md has the rules."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from otel_slurm.metrics.points import OTHER, Breakdown, HistogramPoint, Item, Key, Metric, Point

SeriesId = tuple[Metric, Key]
Series = dict[SeriesId, float]
_Sent = dict[str, list[SeriesId]]  # for each member that had series of its own, those that need a final zero

_WHOLE = ""  # the member name of series that belong to no breakdown
_OVERTAKING = 2  # how many times larger a member must be to take another's place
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

    def __init__(self, breakdown: Breakdown[Any], before: _Sent) -> None:
        self._breakdown = breakdown
        self._before = before
        self.kept: dict[str, Series] = {}
        self.rest = self._rest()
        vanished = (name for name in before if name not in breakdown.members and name != OTHER)
        self.gone = _with_final_zeros({}, (series_id for name in vanished for series_id in before[name]))
        self.squeezed = bool(breakdown.members)

    def cost(self) -> int:
        return sum(map(len, self.kept.values())) + len(self.rest) + len(self.gone)

    def left_out(self) -> int:
        return len(self._breakdown.members) - len(self.kept)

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
        used = len(self.rest)  # a first guess: folding everything takes the most series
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

    def fit(self, outputs: Sequence[Output], reserved: int) -> Fitted:
        """Later outputs give way first. `reserved` series are kept free for the caller."""
        fitted = Fitted()
        choices: list[tuple[tuple[Hashable, int], Output, Breakdown[Any], _Choice]] = []
        for output in outputs:
            fitted.series |= _with_final_zeros(output.series, self._sent.get(output.id, {}).get(_WHOLE, ()))
            fitted.histograms += output.histograms
            self._sent[output.id] = {_WHOLE: _needing_final_zero(output.series)}
            for index, breakdown in enumerate(output.breakdowns):
                choice_id = (output.id, index)
                choices.append(
                    (choice_id, output, breakdown, _Choice(breakdown, self._sent.get(choice_id, {})))
                )
        limit = self._max_series - reserved
        spare = limit - fitted.series_by_metric().total() - sum(choice.cost() for *_, choice in choices)
        for choice_id, output, breakdown, choice in choices:
            if spare > 0:
                allowance = spare + choice.cost()
                choice.grow(allowance, int(self._max_series * _HEADROOM))
                spare = 0 if choice.squeezed else allowance - choice.cost()
            parts = {**choice.kept, OTHER: choice.rest}
            self._sent[choice_id] = {name: _needing_final_zero(series) for name, series in parts.items()}
            for series in (*parts.values(), choice.gone):
                fitted.series |= series
            if choice.left_out():
                fitted.left_out[output.family] += choice.left_out()
                if choice.squeezed or breakdown.cap:
                    cap = breakdown.cap if not choice.squeezed else None
                    fitted.limited_by[output.family] = cap[0] if cap else "max_series"
        if spare < 0:
            _drop_whole_metrics(fitted, [output.family for output in outputs], limit)
        return fitted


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
