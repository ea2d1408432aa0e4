"""Reads every run of a period exactly once, in pieces that are easy on slurmdbd.

A run has ended either within the period, or not yet at its end. The first kind is read by its end time,
for which the database has an index, in pieces whose width follows the number of runs. The second kind
takes two more queries.
"""

from collections.abc import Callable, Iterator, Sequence

from otel_slurm.model import words
from otel_slurm.model.periods import ListedRun, RunsQuery
from otel_slurm.report.period import DAY, Period
from otel_slurm.report.source import Source
from otel_slurm.slurm.failures import QueryTooWide
from otel_slurm.slurm.formats.runs import END_STATES
from otel_slurm.slurm.processes import TooMuchMemory
from otel_slurm.slurm.transport import TimedOut, TooLarge
from otel_slurm.support.errors import AgentError, NotOffered, SourceError
from otel_slurm.support.units import MIB

_FIRST_WIDTH = 900
_GROWTH = 4
_MOST_MEMORY = 200 * MIB  # for sacct, when a quiet piece is followed by a very busy one
_EMPTY_BEFORE_WEEKS = 30  # pieces; a period may begin years before the cluster did


class RunReader:
    def __init__(self, source: Source, period: Period, with_text: bool, users: Sequence[str]) -> None:
        self._source = source
        self._period = period
        self._query = RunsQuery((), 0, 0, with_text, tuple(users))
        self._widest = source.facts.longest_query or 7 * DAY
        self._unreadable: list[str] = []

    def running_at_end(self) -> list[ListedRun]:
        """The runs that had started and not ended at the period's end."""
        end, now = self._period.end, self._source.now
        found = self._at("running", end)
        # Slurm's query for running jobs passes over those that are suspended now.
        found += (run for run in self._at("suspended", now + 1) if not run.end)
        lasting = (run for run in found if run.start and run.start < end <= (run.end or end))
        return list({run.key: run for run in lasting}.values())

    def waiting_at_end(self) -> list[ListedRun]:
        """The jobs that were eligible, and had neither started nor ended, at the period's end."""
        end = self._period.end
        return [run for run in self._at("pending", end) if (run.start or run.end or end) >= end]

    def ended(self, on_progress: Callable[[int], None], states: tuple[str, ...]) -> Iterator[list[ListedRun]]:
        """The runs that ended in the period, a piece at a time. `on_progress` gets each piece's seconds."""
        start, width = self._period.start, _FIRST_WIDTH
        empty_pieces, has_timed_out = 0, False
        while start < self._period.end:
            width = min(width, self._widest, DAY if empty_pieces < _EMPTY_BEFORE_WEEKS else 7 * DAY)
            piece = Period(start, min(start + width, self._period.end))
            try:
                found = self._ask(states or END_STATES, piece, _MOST_MEMORY if piece.seconds > 1 else None)
            except (QueryTooWide, TooMuchMemory, TooLarge, TimedOut) as error:
                # A second timeout in a row means that slurmdbd is stuck, not that the piece is too large.
                if piece.seconds == 1 or (has_timed_out and isinstance(error, TimedOut)):
                    raise _failure(piece, error) from None
                has_timed_out, width = isinstance(error, TimedOut), max(1, piece.seconds // 16)
                if isinstance(error, QueryTooWide):
                    self._widest = width = piece.seconds // 2
                continue
            except (SourceError, NotOffered) as error:
                raise _failure(piece, error) from None
            runs = [run for run in found if run.end and start <= run.end < piece.end]
            yield runs
            on_progress(piece.seconds)
            start, has_timed_out = piece.end, False
            empty_pieces = 0 if runs else empty_pieces + 1
            for_full_answer = width * self._source.backend.runs_per_query // max(1, len(runs))
            width = max(1, min(_GROWTH * width, for_full_answer))

    def _at(self, state: str, moment: int) -> list[ListedRun]:
        second = Period(moment - 1, moment)
        try:
            return self._ask((state,), second)
        except (SourceError, NotOffered) as error:
            raise _failure(second, error) from None

    def _ask(self, states: tuple[str, ...], piece: Period, most_memory: int | None = None) -> list[ListedRun]:
        source, query = self._source, self._query._replace(states=states, start=piece.start, end=piece.end)
        found = source.ask(lambda poll: source.backend.runs(query, poll), most_memory=most_memory)
        if doubt := found.shortfalls.get("command_error"):
            raise SourceError(doubt)
        if problem := found.shortfalls.get("bad_rows"):
            self._unreadable.append(f"{words.moment(piece.start)}: {problem.rpartition('; ')[0]}")
            source.unknown["unreadable_rows"] = (
                "Some of accounting's rows are unreadable, and are not counted. "
                f"From {words.listed(self._unreadable, most=3)}."
            )
        return found.value


def _failure(piece: Period, error: AgentError) -> AgentError:
    when = f"from {words.moment(piece.start)} to {words.moment(piece.end)}"
    return AgentError(f"there is no report, because accounting could not be read {when}: {error}")
