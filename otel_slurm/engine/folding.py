"""Chooses which members of a breakdown keep their own series. The others are folded.

The jobs of folded members are summed under OTHER. What cannot be summed, such as a limit, is then absent.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from otel_slurm.engine.series import OTHER, Foldable, Series, SeriesId, cost_of, summed

# The members that had their own series in the last reading, each with the series that need a final zero.
LastSent = dict[str, list[SeriesId]]

# These two margins keep the same members from reading to reading.
_OVERTAKING = 2  # how many times larger a member must be to take another's place
_HEADROOM = 0.1  # the share of an allowance that new members leave free


class FamilyFailed(Exception):
    """A family's code raised an error while the budget asked for its points."""

    def __init__(self, family: str) -> None:
        self.family = family


class Part:
    """One Foldable in one reading. Its series are built only when they are asked for."""

    def __init__(self, family: str, foldable: Foldable[Any], last_sent: LastSent) -> None:
        self.family, self.foldable, self.last_sent = family, foldable, last_sent
        self._built: dict[str, Series] = {}
        self._rests: dict[tuple[str, ...], Series] = {}
        with self._family_code():
            # An account that is really called "(other)" could not be told from the rest, so it is folded.
            self.sizes = {name: foldable.size(m) for name, m in foldable.members.items() if name != OTHER}

    def own(self, name: str) -> Series:
        """The series of one member."""
        if name not in self._built:
            self._built[name] = self._series(name, [name])
        return self._built[name]

    def rest(self, kept: Collection[str]) -> Series:
        """The series of OTHER, for all members but these."""
        names = tuple(name for name in self.foldable.members if name not in kept)
        if names not in self._rests:
            self._rests[names] = self._series(OTHER, names)
        return self._rests[names]

    def of_vanished_members(self) -> list[SeriesId]:
        """The series that need a final zero, of the members that have gone since the last reading."""
        vanished = (name for name in self.last_sent if name not in self.sizes and name != OTHER)
        return [series_id for name in vanished for series_id in self.last_sent[name]]

    def _series(self, name: str, names: Sequence[str]) -> Series:
        points, merge = self.foldable.points, self.foldable.merge
        with self._family_code():
            members = [self.foldable.members[each] for each in names]
            if name == OTHER:
                members = [merge(members)] if merge and members else []
            series = summed(point for member in members for point in points(name, member))
        return with_final_zeros(series, self.last_sent.get(name, ()))

    @contextmanager
    def _family_code(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise FamilyFailed(self.family) from error


class Breakdown:
    """Parts that are folded together: a member has its own series in all of them or in none."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.cap = parts[0].foldable.cap
        self._had_series = {name for p in parts for name in p.foldable.had_series or p.last_sent}
        self._candidates = self._largest_first()
        self._costs: dict[str, int] = {}
        self.kept: dict[str, int] = {}  # each member's cost, largest member first
        self.floor = self.cost = 0

    @property
    def is_short_of_room(self) -> bool:
        return len(self.kept) < len(self._candidates)

    def set_floor(self, folding_all: bool) -> None:
        """Sets `floor` to the room that OTHER needs, and keeps no member yet.

        With `folding_all`, OTHER is taken to hold every member. Otherwise it holds those that had no series
        in the last reading.
        """
        kept = () if folding_all else self._had_series
        self.floor = sum(cost_of(part.rest(kept)) for part in self.parts)
        self._start_over()

    def _start_over(self) -> None:
        self.kept, self.cost = {}, self.floor

    def keep(self, names: Iterable[str]) -> None:
        """Keeps exactly these members, and works out what the breakdown then costs."""
        self.kept = {name: self._cost_of(name) for name in names}
        self.cost = sum(self.kept.values()) + sum(cost_of(p.rest(self.kept)) for p in self.parts)

    def keep_all_if_they_fit(self, allowance: int) -> None:
        room = allowance
        for name in self._candidates:
            room -= self._cost_of(name)
            if room < 0:
                return  # before the series of the others are built
        self.keep(self._candidates)
        if self.cost > allowance:
            self._start_over()

    def keep_the_largest(self, allowance: int) -> None:
        """Keeps the largest members that fit.

        A member that had series keeps them if it can. A new one must leave the headroom free.
        """
        chosen, room, admitting_new = [], allowance - self.floor, True
        headroom = room * _HEADROOM
        for name in self._candidates:
            is_new = name not in self._had_series
            if is_new and not admitting_new:
                continue
            if self._cost_of(name) + (headroom if is_new else 0) <= room:
                chosen.append(name)
                room -= self._cost_of(name)
            else:
                admitting_new = False
        self.keep(chosen)
        # Those that were folded just now may bring series to OTHER that the estimate lacked.
        while self.kept and self.cost > allowance:
            self.keep(list(self.kept)[:-1])

    def _cost_of(self, name: str) -> int:
        if name not in self._costs:
            self._costs[name] = sum(cost_of(part.own(name)) for part in self.parts if name in part.sizes)
        return self._costs[name]

    def _largest_first(self) -> list[str]:
        """Orders the members by size, and leaves out those beyond the cap.

        Parts measure in units of their own, so a member's size is its largest share of any part.
        """
        sizes: dict[str, float] = {}
        for part in self.parts:
            whole = sum(map(abs, part.sizes.values())) or 1
            for name, size in part.sizes.items():
                sizes[name] = max(size / whole, sizes.get(name, size / whole))
        # A cap picks the largest outright. Otherwise a member with series is favoured, so that few change.
        favour = 1 if self.cap else _OVERTAKING

        def rank(name: str) -> tuple[float, bool, str]:
            is_new = name not in self._had_series
            return -sizes[name] * (1 if is_new else favour), is_new, name

        return sorted(sizes, key=rank)[: self.cap.members if self.cap else None]


def with_final_zeros(series: Series, sent_before: Iterable[SeriesId]) -> Series:
    """Adds a 0 for each series that was sent before and is now missing."""
    for series_id in sent_before:
        series.setdefault(series_id, 0)
    return series


def needing_final_zero(series: Series) -> list[SeriesId]:
    return [series_id for series_id, value in series.items() if value and series_id[0].final_zero]
