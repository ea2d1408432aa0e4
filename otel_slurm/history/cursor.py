"""How far the accounting database has been read, and which window to ask for next.

Records reach the database late and with their original times, but in order. So the cursor moves up to a
time only when there is proof that nothing older is still on its way: a record that ended later has
arrived, or the controller's queue for slurmdbd was empty a while ago.
"""

import math
from collections.abc import Sequence

from otel_slurm.model.runs import AccountingQuery, Run

_SLACK = 5  # records of the same moment may be committed in any order
_COMMIT_SECONDS = 45  # allowed for CommitDelay, after the controller has handed a record over
_FIRST_WIDTH = 600
_WIDEST = 6 * 3600


class AccountingCursor:
    def __init__(self, runs_per_query: int, interval: float) -> None:
        self.records_are_queued = False  # in the controller, at the last look
        self._runs_per_query = runs_per_query
        self._narrowest = math.ceil(2 * interval)  # or the cursor could never catch up
        self._width = _FIRST_WIDTH
        self._queue_empty_at: int | None = None  # waits to be _COMMIT_SECONDS old
        self._delivered_until = 0

    def window(self, position: int, now: int) -> tuple[int, int]:
        """The next stretch of time to ask accounting for.

        After a gap it stops short of the present, so that slurmdbd gets only small queries.
        """
        start = position - _SLACK
        return start, max(start + 1, min(now, position + self._width))

    def note_queue(self, records: float, now: int) -> None:
        """Notes how many records the controller has yet to hand to slurmdbd."""
        self.records_are_queued = records > 0
        if not records:
            self._queue_empty_at = self._queue_empty_at or now

    def forget_proof(self) -> None:
        """Forgets when the controller's queue was empty, which proves nothing after a clock's jump."""
        self._queue_empty_at, self._delivered_until = None, 0

    def note_failure(self) -> None:
        """Halves the window after a query failed, since it may have held too many records."""
        self._width = max(1, self._width // 2)

    def advance(self, position: int, query: AccountingQuery, runs: Sequence[Run], now: int) -> int:
        """Returns the new position after a query that succeeded, and adjusts the next window's width."""
        ends = [run.end for run in runs if run.end and query.start <= run.end <= query.end]
        if self._queue_empty_at and now - self._queue_empty_at >= _COMMIT_SECONDS:
            self._delivered_until, self._queue_empty_at = self._queue_empty_at, None
        proven = max(self._delivered_until, max(ends, default=0))
        # Without sdiag, hours in which nothing ended give no proof, and would stop history for good.
        if query.end - position >= _WIDEST and not self.records_are_queued:
            proven = max(proven, position + _WIDEST // 2)
        # A reading that catches up has read several windows, and the last is the best guide to the next.
        in_last_window = sum(end >= query.end - self._width - _SLACK for end in ends)
        if in_last_window > self._runs_per_query and proven >= query.end - _SLACK:
            self._width = max(1, self._width // 2)
        elif in_last_window < self._runs_per_query // 4 or proven <= position:
            self._width = min(_WIDEST, self._width * 4)
        self._width = max(self._width, self._narrowest)
        return max(position, min(proven, query.end, now))
