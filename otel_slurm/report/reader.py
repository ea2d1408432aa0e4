"""Reads every run of a period exactly once, in pieces that are easy on slurmdbd.

A run has ended either within the period, or not yet at its end. The first kind is read by its end time,
for which the database has an index, in pieces whose width follows the number of runs. The second kind
takes a query or two more.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.model.periods import Detail, ListedRun, RunsQuery
from otel_slurm.report.period import DAY, Period
from otel_slurm.report.source import Source, unreadable_in
from otel_slurm.slurm.backend import Unparsed
from otel_slurm.slurm.failures import QueryTooWide
from otel_slurm.slurm.formats.runs import END_STATES
from otel_slurm.slurm.processes import TooMuchMemory
from otel_slurm.slurm.transport import TimedOut, TooLarge
from otel_slurm.support.errors import AgentError, NotOffered, SourceError
from otel_slurm.support.units import MIB

_WIDEST = 7 * DAY
_SECONDS_PER_RUN = 2  # on a very busy cluster, which the first piece must suit
_GROWTH = 16
_PIECES_OF_TOO_LARGE = 32
_FEWEST_RUNS = 500
_AT_ONCE = 2  # much of a query's time is spent waiting
_MOST_MEMORY = 150 * MIB  # for sacct, when a quiet piece is followed by a very busy one


class _Piece(NamedTuple):
    period: Period
    answer: Future[Unparsed[list[ListedRun]]]


class RunReader:
    def __init__(self, source: Source, period: Period, detail: Detail, users: Sequence[str]) -> None:
        self._source = source
        self._period = period
        self._detail = detail
        self._users = tuple(users)
        self._widest = min(source.facts.longest_query or _WIDEST, _WIDEST)
        self._runs_per_piece = source.backend.runs_per_query
        self._width = _SECONDS_PER_RUN * self._runs_per_piece
        self._too_large: list[Period] = []
        self._has_timed_out = False
        self._unreadable: list[str] = []

    def lasting(self, running: bool, waiting: bool) -> list[ListedRun]:
        """The runs that were `running` at the period's end, and the eligible jobs `waiting` then."""
        end, now = self._period.end, self._source.now
        if waiting:
            found = self._runs_of(self._ask(Period(end - 1, end)))
        elif running:
            found = self._runs_of(self._ask(Period(end - 1, end), ("running",)))
            # That query passes over the runs that are suspended at this moment, even if they ran then.
            found += self._runs_of(self._ask(Period(now, now + 1), only_started=True))
        else:
            return []
        unfinished = {run.key: run for run in found if (run.end or end) >= end}
        return [run for run in unfinished.values() if waiting or (run.start and run.start < end)]

    def ended(self, on_progress: Callable[[int], None], states: tuple[str, ...]) -> Iterator[list[ListedRun]]:
        """The runs that ended in the period, a piece at a time. `on_progress` gets each piece's seconds."""
        asked: deque[_Piece] = deque()
        start, at_once = self._period.start, 1  # the first piece tells how wide the others may be

        def ask_for_more() -> None:
            nonlocal start
            while len(asked) < at_once and start < self._period.end:
                period = Period(start, min(start + self._width_at(start), self._period.end))
                most_memory = _MOST_MEMORY if period.seconds > 1 else None
                asked.append(self._ask(period, states or END_STATES, most_memory))
                start = period.end

        while asked or start < self._period.end:
            ask_for_more()
            piece = asked.popleft()
            if self._narrow_after(piece):
                wait([later.answer for later in asked])
                asked.clear()
                start = piece.period.start
                continue
            if at_once > 1 and not piece.answer.exception():
                ask_for_more()  # slurmdbd works on while this piece is parsed
            runs = [run for run in self._runs_of(piece) if piece.period.holds(run.end)]
            for_full_answer = piece.period.seconds * self._runs_per_piece // max(1, len(runs))
            self._width, at_once = max(1, min(_GROWTH * piece.period.seconds, for_full_answer)), _AT_ONCE
            yield runs
            on_progress(piece.period.seconds)

    def _width_at(self, start: int) -> int:
        """A stretch that was too large is read in small pieces, however empty its first ones are."""
        limits = (
            stretch.seconds // _PIECES_OF_TOO_LARGE for stretch in self._too_large if stretch.holds(start)
        )
        return max(1, min(self._width, self._widest, *limits))

    def _narrow_after(self, piece: _Piece) -> bool:
        """Waits for the piece. If it failed for being too large, later pieces will be smaller."""
        error, seconds = piece.answer.exception(), piece.period.seconds
        # A second timeout in a row means that slurmdbd is stuck, and not that the piece is too large.
        is_stuck, self._has_timed_out = self._has_timed_out, isinstance(error, TimedOut)
        if seconds == 1 or (is_stuck and self._has_timed_out):
            return False
        if isinstance(error, QueryTooWide):
            self._widest = seconds // 2
        elif isinstance(error, TooMuchMemory | TooLarge | TimedOut):
            self._too_large.append(piece.period)
            self._runs_per_piece = max(_FEWEST_RUNS, self._runs_per_piece * 2 // 3)
        else:
            return False
        return True

    def _ask(
        self,
        period: Period,
        states: tuple[str, ...] = (),
        most_memory: int | None = None,
        only_started: bool = False,
    ) -> _Piece:
        query = RunsQuery(states, *period, self._detail, only_started, self._users)
        return _Piece(period, self._source.ask_soon(partial(self._source.backend.runs, query), most_memory))

    def _runs_of(self, piece: _Piece) -> list[ListedRun]:
        try:
            found = piece.answer.result()()
        except (SourceError, NotOffered) as error:
            raise _failure(piece.period, error) from None
        if problem := unreadable_in(found):
            self._unreadable.append(f"{words.moment(piece.period.start)}: {problem}")
            self._source.unknown["unreadable_rows"] = (
                "Some of accounting's rows are unreadable, and are not counted. "
                f"From {words.listed(self._unreadable, most=3)}."
            )
        return found.value


def _failure(piece: Period, error: AgentError) -> AgentError:
    when = f"from {words.moment(piece.start)} to {words.moment(piece.end)}"
    return AgentError(f"there is no report, because accounting could not be read {when}: {error}")
