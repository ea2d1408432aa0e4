"""Moves through the accounting database in overlapping windows, and hands over each run once."""

from collections.abc import Iterable

from otel_slurm.model.runs import Run, UnsettledRun

_OVERLAP = 600  # records reach the database late, with their original times
_LONGEST_STEP = 6 * 3600  # after an outage, catch up in queries that slurmdbd can bear
_SETTLING = 2
_LAST_STEP_WAIT = 300  # within the overlap, so that a run held back is read again


class AccountingWindow:
    def __init__(self, look_back: int) -> None:
        self._look_back = look_back
        self._origin: int | None = None  # runs that ended before this belong to an earlier agent
        self._cursor = 0
        self._seen: set[tuple[int, int, int]] = set()

    def next(self, now: float) -> tuple[int, int]:
        end = int(now) - _SETTLING
        if self._origin is None:
            self._origin = self._cursor = end - self._look_back
        start = max(self._origin, self._cursor - _OVERLAP)
        return start, max(start + 1, min(end, self._cursor + _LONGEST_STEP))

    def accept(self, window: tuple[int, int], runs: Iterable[Run], records_delayed: bool) -> list[Run]:
        """Call it only after a success. While the controller holds records back, the window stays open."""
        start, end = window
        self._seen = {key for key in self._seen if key[2] >= start}
        new = []
        for run in runs:
            key = (run.id, run.start, run.end)
            settled = not isinstance(run, UnsettledRun) or run.end < end - _LAST_STEP_WAIT
            if settled and start <= run.end < end and key not in self._seen:
                self._seen.add(key)
                new.append(run)
        # Even then it moves before it is full, or a backlog that never clears would stop the count.
        if not records_delayed:
            self._cursor = max(self._cursor, end)
        elif end - self._cursor >= _LONGEST_STEP:
            self._cursor += _LONGEST_STEP // 2
        return new
