"""Keeps a cluster within max_series, by one rule for gauges, counters and histograms.

A *breakdown* has series for each account, user, pool, node or job. Where not all of these members fit, the
smallest lose their series and are *folded* into OTHER; a counter's size is its recent growth. The series
outside breakdowns count first, and so does each OTHER. The room that is left goes to the small breakdowns,
then to the accounts' totals, then to the rest, which is detail. Where one of these turns cannot have all it
needs, its breakdowns get equal parts, and later turns get nothing.

Three rules cover the rare cases. A source that fails keeps its room. A breakdown whose OTHER alone is bulky
is *dropped* if an earlier one is short of room. If what counts first does not fit, whole metrics are dropped.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from otel_slurm.engine.folding import Breakdown, LastSent, Part, needing_final_zero, with_final_zeros
from otel_slurm.engine.series import OTHER, DeclaredMetric, Foldable, Item, Series, SeriesId, cost_of, summed

# Shares of the budget.
_SMALL = 0.05  # a breakdown that fits whole into this is served first
_BULKY = 0.25  # a breakdown whose OTHER is larger is dropped, if an earlier family needs the room


class Produced(NamedTuple):
    """What one function of a family gave."""

    id: Hashable
    family: str
    per_account: bool
    items: Sequence[Item]


@dataclass
class Fitted:
    """What fits into the budget, and what had to give way."""

    series: Series = field(default_factory=dict)
    folded: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # members, by family
    limited_by: dict[str, str] = field(default_factory=dict)  # family to the setting that would lift it
    dropped: list[DeclaredMetric] = field(default_factory=list)
    spare: int = 0  # series


class _Sent(NamedTuple):
    """What became of one Produced in the last reading that had it."""

    cost: int = 0
    needing_final_zero: Sequence[SeriesId] = ()
    parts: Sequence[LastSent] = ()


class _Claim:
    """The series that one Produced asks the budget for."""

    def __init__(self, output: Produced, last: _Sent) -> None:
        self.output = output
        points = (item for item in output.items if not isinstance(item, Foldable))
        self.series = with_final_zeros(summed(points), last.needing_final_zero)
        sent_before = iter(last.parts)
        self.parts = [
            Part(output.family, item, next(sent_before, {}) if item.had_series is None else {})
            for item in output.items
            if isinstance(item, Foldable)
        ]

    def add_to(self, fitted: Fitted, breakdown_of: Mapping[Part, Breakdown]) -> _Sent:
        """Adds the series that were kept to `fitted`, and returns what the next reading must know of them."""
        series, sent = dict(self.series), []
        for part in self.parts:
            by_member = _kept_series(part, breakdown_of[part], fitted) if part in breakdown_of else {}
            for own in by_member.values():
                series |= own
            if part.foldable.had_series is None:
                sent.append({name: needing_final_zero(own) for name, own in by_member.items()})
            zeros = dict.fromkeys(part.of_vanished_members()[: fitted.spare] if by_member else (), 0)
            series |= zeros
            fitted.spare -= len(zeros)
        fitted.series |= series
        return _Sent(cost_of(series), needing_final_zero(self.series), sent)


class Budget:
    """Chooses one cluster's series in each reading, and remembers its choice so that few series change."""

    def __init__(self, max_series: int, reserved: int) -> None:
        """`reserved` series are kept free for the caller."""
        self._limit = max_series - reserved
        self._small = int(max_series * _SMALL)
        self._bulky = int(max_series * _BULKY)
        self._sent: dict[Hashable, _Sent] = {}  # by the id of a Produced

    def fit(self, outputs: Sequence[Produced]) -> Fitted:
        """Chooses the series. Where metrics must be dropped, those of later outputs go first."""
        claims = [_Claim(output, self._sent.get(output.id, _Sent())) for output in outputs]
        # A failed source keeps its room, or others would move in and be thrown out when it recovers.
        absent = self._sent.keys() - {output.id for output in outputs}
        room = self._limit - sum(self._sent[id].cost for id in absent)
        room -= sum(cost_of(claim.series) for claim in claims)

        fitted = Fitted()
        breakdowns, per_account = _breakdowns(claims)
        self._take_turns(breakdowns, per_account, room)
        while bulky := self._last_bulky_one_in_the_way(breakdowns):
            breakdowns.remove(bulky)
            fitted.dropped += dict.fromkeys(metric for part in bulky.parts for metric, _ in part.rest(()))
            self._take_turns(breakdowns, per_account, room)
        fitted.spare = max(0, room - _cost(breakdowns))

        breakdown_of = {part: breakdown for breakdown in breakdowns for part in breakdown.parts}
        for claim in claims:
            self._sent[claim.output.id] = claim.add_to(fitted, breakdown_of)
        _drop_whole_metrics(fitted, [output.family for output in outputs], self._limit)
        return fitted

    def _take_turns(self, everyone: Sequence[Breakdown], per_account: Sequence[Breakdown], room: int) -> None:
        """Shares out the room: to the small breakdowns, then to the accounts' totals, then to the rest."""
        # The first try assumes that OTHER keeps its members. Folding all would sum every job a second time.
        for folding_all in (False, True):
            for breakdown in everyone:
                breakdown.set_floor(folding_all)
            for breakdown in everyone:
                spare = room - _cost(everyone)
                breakdown.keep_all_if_they_fit(min(self._small, breakdown.cost + max(0, spare)))
            for turn in (per_account, everyone):
                waiting = [each for each in everyone if each in turn and each.is_short_of_room]
                _share_equally(waiting, spare=room - _cost(everyone))
                if any(each.is_short_of_room for each in waiting):
                    break
            for breakdown in everyone:
                breakdown.keep(breakdown.kept)  # replaces the estimate for OTHER with its true cost
            if _cost(everyone) <= room:
                return

    def _last_bulky_one_in_the_way(self, breakdowns: Sequence[Breakdown]) -> Breakdown | None:
        """Finds the last bulky breakdown that comes after one which is short of room."""
        from_first_short_one = list(dropwhile(lambda each: not each.is_short_of_room, breakdowns))
        bulky = [each for each in from_first_short_one[1:] if each.floor > self._bulky]
        return bulky[-1] if bulky else None


def _breakdowns(claims: Sequence[_Claim]) -> tuple[list[Breakdown], list[Breakdown]]:
    """Makes the breakdowns, and returns all of them and those that are per account.

    The accounts' totals are one breakdown, so that an account keeps all of its totals or none.
    """
    totals = [part for claim in claims for part in claim.parts if part.foldable.of_accounts]
    everyone = [Breakdown(totals)] if totals else []
    per_account = list(everyone)
    for claim in claims:
        others = [Breakdown([part]) for part in claim.parts if part not in totals]
        everyone += others
        per_account += others if claim.output.per_account else []
    return everyone, per_account


def _cost(breakdowns: Iterable[Breakdown]) -> int:
    return sum(breakdown.cost for breakdown in breakdowns)


def _share_equally(waiting: Sequence[Breakdown], spare: int) -> None:
    """Gives each breakdown an equal part of the room. What one does not need is shared among the others."""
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


def _kept_series(part: Part, breakdown: Breakdown, fitted: Fitted) -> dict[str, Series]:
    """Gives the part's series by member, and notes in `fitted` which members are folded."""
    if folded := part.sizes.keys() - breakdown.kept.keys():
        cap = None if breakdown.is_short_of_room else breakdown.cap
        fitted.folded[part.family] |= folded
        fitted.limited_by[part.family] = cap.setting if cap else "max_series"
    kept = {name: part.own(name) for name in breakdown.kept if name in part.sizes}
    return kept | {OTHER: part.rest(breakdown.kept)}


def _drop_whole_metrics(fitted: Fitted, families: Sequence[str], limit: int) -> None:
    """Drops metrics, those of the last family first, until the rest fit.

    A metric that is absent misleads nobody, but a part of one would.
    """
    excess = cost_of(fitted.series) - limit
    if excess <= 0:
        return
    costs = {m: n * m.width for m, n in Counter(metric for metric, _ in fitted.series).items()}
    for metric in sorted(costs, key=lambda m: (families.index(m.family), costs[m]), reverse=True):
        if excess > 0:
            fitted.dropped.append(metric)
            excess -= costs[metric]
    fitted.series = {key: value for key, value in fitted.series.items() if key[0] not in fitted.dropped}
