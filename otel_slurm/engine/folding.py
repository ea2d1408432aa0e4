"""Chooses which members of one Foldable keep their own series. The others are folded.

The jobs of folded members are summed under OTHER. What cannot be summed, such as a limit, is then absent.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from otel_slurm.engine.spec import OTHER, Foldable, MetricSpec, Series, SeriesId, summed

# The members that had their own series in the last reading, each with the series that need a final zero.
LastSent = dict[str, list[SeriesId]]

# Both keep the same members from reading to reading.
_OVERTAKING = 2  # how many times larger a member must be to take another's place
_HEADROOM = 0.1  # the share of an allowance that new members leave free


class FamilyFailed(Exception):
    def __init__(self, family: str) -> None:
        self.family = family


def with_final_zeros(series: Series, sent_before: Iterable[SeriesId]) -> Series:
    for series_id in sent_before:
        series.setdefault(series_id, 0)
    return series


def needing_final_zero(series: Series) -> list[SeriesId]:
    return [series_id for series_id, value in series.items() if value and series_id[0].final_zero]


class Breakdown:
    """One Foldable in one reading. It starts with every member folded."""

    def __init__(self, family: str, foldable: Foldable[Any], last_sent: LastSent) -> None:
        self.family = family
        self._foldable = foldable
        self._last_sent = last_sent
        self._candidates = self._largest_first()
        self._built: dict[str, Series] = {}
        self._kept: dict[str, Series] = {}  # largest first
        # Those that were folded mostly stay so. They are merged once, not for each choice among the others.
        folded_before = [member for name, member in foldable.members.items() if name not in last_sent]
        self._folded_before = self._merged(folded_before)
        self._other = self._all_folded = self._series_of_the_rest()
        self._zeros: Series = {}

    @property
    def cost(self) -> int:
        return sum(map(len, self._kept.values())) + len(self._other) + len(self._zeros)

    @property
    def cost_all_folded(self) -> int:
        return len(self._all_folded)

    @property
    def folded(self) -> int:
        return len(self._foldable.members) - len(self._kept)

    @property
    def is_short_of_room(self) -> bool:
        return len(self._kept) < len(self._candidates)

    @property
    def limiting_setting(self) -> str | None:
        """The setting to raise so that no member is folded."""
        if self.is_short_of_room:
            return "max_series"
        return self._foldable.cap.setting if self._foldable.cap and self.folded else None

    def series(self) -> Series:
        series: Series = {}
        for part in (*self._kept.values(), self._other, self._zeros):
            series |= part
        return series

    def sent(self) -> LastSent:
        parts = {**self._kept, OTHER: self._other}
        return {name: needing_final_zero(series) for name, series in parts.items()}

    def fold_all(self) -> None:
        self._kept, self._other = {}, self._all_folded

    def keep_all_if_they_fit(self, allowance: int) -> None:
        room = allowance
        for name in self._candidates:
            room -= len(self._own_series(name))
            if room < 0:
                return  # before the series of the others are built
        self._keep(self._candidates)
        if self.cost > allowance:
            self.fold_all()

    def keep_the_largest(self, allowance: int) -> None:
        self._keep(self._those_that_fit(allowance - self.cost_all_folded))
        # Those that were folded just now may bring series to OTHER that the estimate lacked.
        while self._kept and self.cost > allowance:
            self._keep(list(self._kept)[:-1])

    def add_zeros_of_vanished_members(self, room: int) -> None:
        vanished = (name for name in self._last_sent if name not in self._foldable.members and name != OTHER)
        their_series = (series_id for name in vanished for series_id in self._last_sent[name])
        self._zeros = dict.fromkeys(islice(their_series, max(0, room)), 0)

    def drop(self) -> list[MetricSpec]:
        """Gives up every series, those of OTHER too. Returns their metrics."""
        metrics = {metric for metric, _ in self._all_folded}
        self._kept, self._other, self._all_folded = {}, {}, {}
        return sorted(metrics, key=lambda metric: metric.name)

    def _those_that_fit(self, room: int) -> list[str]:
        """A member that had series keeps them if it can. A new one must leave the headroom free."""
        chosen = []
        headroom = room * _HEADROOM
        admitting_new = True
        for name in self._candidates:
            is_new = name not in self._last_sent
            if is_new and not admitting_new:
                continue
            cost = len(self._own_series(name))
            if cost + (headroom if is_new else 0) <= room:
                chosen.append(name)
                room -= cost
            else:
                admitting_new = False
        return chosen

    def _largest_first(self) -> list[str]:
        foldable = self._foldable
        # A cap picks the largest outright. Otherwise a member with series is favoured, so that few change.
        favour = 1 if foldable.cap else _OVERTAKING

        def rank(name: str) -> tuple[float, bool, str]:
            is_new = name not in self._last_sent
            return -foldable.size(foldable.members[name]) * (1 if is_new else favour), is_new, name

        # An account that is really called "(other)" could not be told from the rest, so it is always folded.
        with self._family_code():
            ranked = sorted((name for name in foldable.members if name != OTHER), key=rank)
        return ranked[: foldable.cap.members] if foldable.cap else ranked

    def _keep(self, names: Sequence[str]) -> None:
        self._kept = {name: self._own_series(name) for name in names}
        self._other = self._series_of_the_rest() if names else self._all_folded

    def _own_series(self, name: str) -> Series:
        if name not in self._built:
            with self._family_code():
                series = summed(self._foldable.points(name, self._foldable.members[name]))
            self._built[name] = with_final_zeros(series, self._last_sent.get(name, ()))
        return self._built[name]

    def _series_of_the_rest(self) -> Series:
        rest = {name: member for name, member in self._foldable.members.items() if name not in self._kept}
        if all(name in self._last_sent for name in self._kept):  # none that was folded has come back
            parts = self._folded_before + [rest[name] for name in rest if name in self._last_sent]
        else:
            parts = list(rest.values())
        merged = self._merged(parts)
        with self._family_code():
            series = summed(self._foldable.points(OTHER, merged[0])) if merged else {}
        return with_final_zeros(series, self._last_sent.get(OTHER, ()))

    def _merged(self, members: Sequence[Any]) -> list[Any]:
        """One member that stands for them all, or none."""
        with self._family_code():
            return [self._foldable.merge(members)] if self._foldable.merge and members else []

    @contextmanager
    def _family_code(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise FamilyFailed(self.family) from error
