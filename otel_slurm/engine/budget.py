"""Keeps a cluster within max_series.

A *breakdown* has series for each account, user, node or job. A member that loses its own series is *folded*;
a metric that loses all of them is *dropped*.

The series outside breakdowns count first, and so does each breakdown's OTHER. The room that is left goes to
the small breakdowns, then to those of the per-account families, then to the rest, which is detail. Where one
of these turns cannot have all it needs, its breakdowns get equal parts, and later turns get nothing.

Three rules cover the rare cases. A source that fails keeps its room. A breakdown whose OTHER alone is bulky
is dropped if an earlier one is short of room. If what counts first does not fit, whole metrics are dropped.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, NamedTuple

from otel_slurm.engine.folding import Breakdown, LastSent, needing_final_zero, with_final_zeros
from otel_slurm.engine.spec import Foldable, HistogramPoint, Item, MetricSpec, Series, SeriesId, summed

# Shares of the budget.
_SMALL = 0.05  # a breakdown that fits whole into this
_BULKY = 0.25  # one whose OTHER alone is larger is dropped, if an earlier family needs the room


@dataclass
class Output:
    """What one function of a family gave."""

    id: Hashable
    family: str
    per_account: bool
    series: Series
    histograms: list[HistogramPoint]
    foldables: list[Foldable[Any]]

    @classmethod
    def of(cls, id: Hashable, family: str, per_account: bool, items: Iterable[Item]) -> "Output":
        items = list(items)
        return cls(
            id,
            family,
            per_account,
            summed(item for item in items if isinstance(item, tuple)),
            [item for item in items if isinstance(item, HistogramPoint)],
            [item for item in items if isinstance(item, Foldable)],
        )


@dataclass
class Fitted:
    """What fits into the budget, and what had to give way."""

    series: Series = field(default_factory=dict)
    histograms: list[HistogramPoint] = field(default_factory=list)
    folded: Counter[str] = field(default_factory=Counter)  # members, by family
    limited_by: dict[str, str] = field(default_factory=dict)  # family to the setting that would lift it
    dropped: list[MetricSpec] = field(default_factory=list)
    room_for_detail: int = 0  # the series that were left for the last turn

    def series_by_metric(self) -> Counter[MetricSpec]:
        counts = Counter(metric for metric, _ in self.series)
        for point in self.histograms:
            counts[point.metric] += point.metric.width
        return counts


class _Sent(NamedTuple):
    """What became of one Output in the last reading that had it."""

    cost: int = 0
    needing_final_zero: Sequence[SeriesId] = ()
    breakdowns: Sequence[LastSent] = ()


class _Claim:
    """One Output's call on the budget."""

    def __init__(self, output: Output, last: _Sent) -> None:
        self.output = output
        self.series = with_final_zeros(output.series, last.needing_final_zero)
        self.fixed_cost = len(self.series) + sum(point.metric.width for point in output.histograms)
        sent_before = iter(last.breakdowns)
        self.breakdowns = [Breakdown(output.family, each, next(sent_before, {})) for each in output.foldables]

    def sent(self) -> _Sent:
        cost = self.fixed_cost + _cost(self.breakdowns)
        return _Sent(cost, needing_final_zero(self.series), [each.sent() for each in self.breakdowns])


class Budget:
    def __init__(self, max_series: int, reserved: int) -> None:
        """`reserved` series are kept free for the caller."""
        self._limit = max_series - reserved
        self._small = int(max_series * _SMALL)
        self._bulky = int(max_series * _BULKY)
        self._sent: dict[Hashable, _Sent] = {}  # by the id of an Output

    def fit(self, outputs: Sequence[Output]) -> Fitted:
        """Where metrics must be dropped, those of later outputs go first."""
        claims = [_Claim(output, self._sent.get(output.id, _Sent())) for output in outputs]
        # A failed source keeps its room, or others would move in and be thrown out when it recovers.
        absent = self._sent.keys() - {output.id for output in outputs}
        room = self._limit - sum(self._sent[id].cost for id in absent)
        fitted = self._fit_breakdowns(claims, room - sum(claim.fixed_cost for claim in claims))
        for claim in claims:
            self._sent[claim.output.id] = claim.sent()
            fitted.series |= claim.series
            fitted.histograms += claim.output.histograms
        for breakdown in (breakdown for claim in claims for breakdown in claim.breakdowns):
            fitted.series |= breakdown.series()
            fitted.folded[breakdown.family] += breakdown.folded
            if breakdown.limiting_setting:
                fitted.limited_by[breakdown.family] = breakdown.limiting_setting
        if sum(self._sent[output.id].cost for output in outputs) > self._limit:
            _drop_whole_metrics(fitted, [output.family for output in outputs], self._limit)
        return fitted

    def _fit_breakdowns(self, claims: Sequence[_Claim], room: int) -> Fitted:
        breakdowns = [each for claim in claims for each in claim.breakdowns]
        per_account = [each for claim in claims if claim.output.per_account for each in claim.breakdowns]
        fitted = Fitted(room_for_detail=self._take_turns(breakdowns, per_account, room))
        while bulky := self._last_bulky_one_in_the_way(breakdowns):
            breakdowns.remove(bulky)
            fitted.dropped += bulky.drop()
            fitted.room_for_detail = self._take_turns(breakdowns, per_account, room)
        for breakdown in breakdowns:
            breakdown.add_zeros_of_vanished_members(room - _cost(breakdowns))
        return fitted

    def _take_turns(self, everyone: Sequence[Breakdown], per_account: Sequence[Breakdown], room: int) -> int:
        """Returns the room that the last turn had."""
        for breakdown in everyone:
            breakdown.fold_all()
        for breakdown in everyone:
            spare = room - _cost(everyone)
            breakdown.keep_all_if_they_fit(min(self._small, breakdown.cost + max(0, spare)))

        accounts = [each for each in everyone if each in per_account and each.is_short_of_room]
        _share_equally(accounts, spare=room - _cost(everyone))
        if any(each.is_short_of_room for each in accounts):
            return 0

        room_for_detail = room - _cost(everyone)
        _share_equally([each for each in everyone if each.is_short_of_room], room_for_detail)
        return room_for_detail

    def _last_bulky_one_in_the_way(self, breakdowns: Sequence[Breakdown]) -> Breakdown | None:
        from_first_short_one = list(dropwhile(lambda each: not each.is_short_of_room, breakdowns))
        bulky = [each for each in from_first_short_one[1:] if each.cost_all_folded > self._bulky]
        return bulky[-1] if bulky else None


def _cost(breakdowns: Iterable[Breakdown]) -> int:
    return sum(breakdown.cost for breakdown in breakdowns)


def _share_equally(waiting: Sequence[Breakdown], spare: int) -> None:
    """What one does not need of its part is shared again among the others."""
    if not waiting:
        return
    part, cost_before = max(0, spare) // len(waiting), _cost(waiting)
    for breakdown in waiting:
        breakdown.keep_all_if_they_fit(breakdown.cost + part)
    still_waiting = [breakdown for breakdown in waiting if breakdown.is_short_of_room]
    if len(still_waiting) < len(waiting):
        _share_equally(still_waiting, spare - (_cost(waiting) - cost_before))
    else:
        for breakdown in waiting:
            breakdown.keep_the_largest(breakdown.cost + part)


def _drop_whole_metrics(fitted: Fitted, families: Sequence[str], limit: int) -> None:
    """The last resort. A metric that is absent misleads nobody, but a part of one would."""
    counts = fitted.series_by_metric()
    excess = counts.total() - limit
    by_rank = sorted(counts, key=lambda metric: (families.index(metric.family), counts[metric]), reverse=True)
    for metric in by_rank:
        if excess > 0:
            fitted.dropped.append(metric)
            excess -= counts[metric]
    fitted.series = {key: value for key, value in fitted.series.items() if key[0] not in fitted.dropped}
    fitted.histograms = [point for point in fitted.histograms if point.metric not in fitted.dropped]
