"""The idle time of reservations, which sreport charges to their accounts on top of the jobs.

How slurmdbd works that out differs from what one would expect: while any job runs in a reservation, none of
it counts as idle. So it is not worked out again here. It is what sreport charges, less what the runs held.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.model.names import NONE
from otel_slurm.model.periods import Charge, ListedRun
from otel_slurm.report.calendar import Calendar
from otel_slurm.report.doubts import purged_before
from otel_slurm.report.period import HOUR, Period
from otel_slurm.report.source import Source
from otel_slurm.slurm.failures import AccessDenied
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.grouping import group_by

_ROLLED_UP_AFTER = 600  # seconds that slurmdbd gets to sum up an hour that has ended
_RESOURCES = ("cpu", "gpu")

_Owner = tuple[str, str, str]  # account, user and resource


class IdleTime(NamedTuple):
    account: str
    user: str
    day: str
    resource: str
    seconds: int | None


class IdleReservations:
    def __init__(self, source: Source, period: Period) -> None:
        self._source = source
        self._period = period
        self._hours = _whole_hours(period, source.now)
        self._held: dict[int, Counter[_Owner]] = defaultdict(Counter)  # by slice
        self._why_unknown: str | None = None
        self._has_reservations = source.ask_soon(partial(source.backend.has_reservations, *period))

    @cached_property
    def cuts(self) -> tuple[int, ...]:
        """Where the calendar must be cut. Empty if sreport will not be asked."""
        try:
            if self._has_reservations.result():
                self._check_comparable()
                return self._hours
        except AccessDenied:
            self._why_unknown = "PrivateData hides the reservations"
        except (SourceError, NotOffered) as error:
            self._why_unknown = str(error)
        return ()

    def add(self, runs: Iterable[ListedRun], calendar: Calendar) -> None:
        for run in runs:
            for number, seconds in calendar.parts(run):
                for resource in _RESOURCES:
                    self._held[number][run.account, run.user, resource] += (
                        run.resources.get(resource, 0) * seconds
                    )

    def find(self, calendar: Calendar, by_day: bool) -> list[IdleTime] | None:
        """Each amount that is not 0. None if they are all unknown."""
        found: list[IdleTime] = []
        try:
            if "unreadable_rows" in self._source.unknown and self.cuts:
                raise SourceError("it cannot be told apart from the unreadable rows")
            numbers = [
                n for n, piece in enumerate(calendar.slices) if self.cuts and self._hours.holds(piece.start)
            ]
            for together in group_by(numbers, lambda n: calendar.days[n][: 10 if by_day else 7]).values():
                found += self._in_slices(together, calendar)
        except (SourceError, NotOffered) as error:
            self._why_unknown = str(error)
        if why := self._why_unknown:
            self._note(f"Idle reserved time, which sreport also charges, is unknown: {why}.")
            return None
        if behind := sorted({idle.account for idle in found if idle.seconds is None}):
            self._note(
                f"Idle reserved time is unknown for the account {words.listed(behind)}, because sreport has "
                "less for it than its runs held. slurmdbd may not have rolled up these hours yet."
            )
        elif self.cuts and self._hours != self._period:
            hours = f"{words.moment(self._hours.start)} to {words.moment(self._hours.end)}"
            self._note(f"Idle reserved time is that of the whole hours that sreport has, from {hours}.")
        return found

    def _check_comparable(self) -> None:
        """sreport and the runs must cover the same, or their difference would be more than idle time."""
        source, facts = self._source, self._source.facts
        if self._hours.seconds <= 0:
            raise SourceError("sreport has only whole hours that are over")
        if purged_before(source, "Job", self._period) or purged_before(source, "Usage", self._period):
            raise SourceError("slurmdbd has purged a part of the period")
        if not facts.is_privileged and (facts.private_data is None or facts.private_data):
            raise SourceError("PrivateData may hide jobs or usage from you")

    def _in_slices(self, numbers: list[int], calendar: Calendar) -> Iterator[IdleTime]:
        source, first, last = self._source, numbers[0], numbers[-1]
        hours = calendar.slices[first].start, calendar.slices[last].end
        idle = _own_charges(source.ask(partial(source.backend.charges, *hours)), source.account_parents)
        for number in numbers:
            idle.subtract(self._held[number])
        for (account, user, resource), seconds in idle.items():
            if seconds:
                yield IdleTime(
                    account, user, calendar.days[first], resource, seconds if seconds > 0 else None
                )

    def _note(self, sentence: str) -> None:
        self._source.note("idle_reserved", sentence)


def _whole_hours(period: Period, now: int) -> Period:
    def hour_of(moment: int) -> int:
        local = datetime.fromtimestamp(moment)
        return moment - 60 * local.minute - local.second

    return Period(hour_of(period.start + HOUR - 1), hour_of(min(period.end, now - _ROLLED_UP_AFTER)))


def _own_charges(charges: Iterable[Charge], parents: Mapping[str, str]) -> Counter[_Owner]:
    """sreport's row of an account includes its users and the accounts below it. This takes those out."""
    own: Counter[_Owner] = Counter()
    for account, user, resource, seconds in charges:
        own[account, user or NONE, resource] += seconds
        if above := account if user else parents.get(account):
            own[above, NONE, resource] -= seconds
    return own
