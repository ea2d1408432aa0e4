"""Divides a period into days, and each run's time among them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial
from itertools import pairwise

from otel_slurm.model import words
from otel_slurm.model.periods import ListedRun, RunKey
from otel_slurm.report.period import Period
from otel_slurm.report.source import Source
from otel_slurm.slurm.formats.runs import FAR_FUTURE
from otel_slurm.support.errors import NotOffered

_JOBS_PER_QUERY = 400  # proxies refuse a URL of over 8 KiB


class Calendar:
    """The period, cut into slices that each lie within one local day, or else left whole.

    A run's part of a slice is what it had run by the slice's end, less what it had run by its start.
    So the parts add up exactly, wherever the cuts are.
    """

    def __init__(self, source: Source, period: Period, cuts: Iterable[int]) -> None:
        self._source = source
        self.cuts = sorted({period.start, *cuts, period.end})
        self.slices = [Period(start, end) for start, end in pairwise(self.cuts)]
        self.days = [date.fromtimestamp(piece.start).isoformat() for piece in self.slices]
        self._suspended: dict[tuple[RunKey, int], int] = {}  # seconds before a cut, for the present batch
        self._unplaced: list[str] = []

    def day_of(self, moment: int) -> str:
        """A moment outside the period has the nearest day in it."""
        return self.days[min(max(bisect_right(self.cuts, moment) - 1, 0), len(self.days) - 1)]

    def parts(self, run: ListedRun) -> Sequence[tuple[int, int]]:
        """The number of each slice in which the run ran, and for how long. `place` must have had the run."""
        if not run.start:
            return ()
        cuts, first = self.cuts, bisect_right(self.cuts, run.start) - 1
        if 0 <= first < len(self.slices) and run.end and run.end <= cuts[first + 1]:
            return ((first, run.elapsed),)
        after_last = min(bisect_left(cuts, run.end or cuts[-1]), len(self.slices))
        return [
            (number, self._run_by(run, cuts[number + 1]) - self._run_by(run, cuts[number]))
            for number in range(max(first, 0), after_last)
        ]

    def place(self, runs: Iterable[ListedRun]) -> None:
        """Asks accounting when these runs were suspended, for those in which a cut makes that matter."""
        by_cut: dict[int, list[ListedRun]] = defaultdict(list)
        for run in runs:
            if run.suspended and run.start and (inside := self._cuts_inside(run.start, run.end)):
                for cut in (*inside, FAR_FUTURE):
                    by_cut[cut].append(run)
        self._suspended, why = {}, "slurmdbd has purged that (PurgeSuspendAfter)"
        try:
            for cut, cut_runs in by_cut.items():
                for first in range(0, len(cut_runs), _JOBS_PER_QUERY):
                    batch = cut_runs[first : first + _JOBS_PER_QUERY]
                    found = self._source.ask(partial(self._source.backend.suspended_before, batch, cut))
                    self._suspended.update(((key, cut), seconds) for key, seconds in found.items())
        except NotOffered as error:
            why = str(error)
        if unplaced := [run.shown_id for run in by_cut.get(FAR_FUTURE, ()) if not self._is_placed(run)]:
            self._unplaced += unplaced
            self._source.unknown["suspensions"] = (
                f"It is unknown when job {words.listed(self._unplaced)} was suspended, as {why}. "
                "Some of its time may be counted in a day or period that is too early."
            )

    def _cuts_inside(self, start: int, end: int | None) -> Sequence[int]:
        return self.cuts[bisect_right(self.cuts, start) : bisect_left(self.cuts, end or FAR_FUTURE)]

    def _is_placed(self, run: ListedRun) -> bool:
        recorded = self._suspended.get((run.key, FAR_FUTURE))
        return recorded is not None and (recorded >= run.suspended or run.state == "suspended")

    def _run_by(self, run: ListedRun, moment: int) -> int:
        """For how long the run had run by then."""
        assert run.start
        if run.end and moment >= run.end:
            return run.elapsed
        age = max(0, moment - run.start)
        if not run.suspended:
            return age
        # The bounds cover a suspension that lasts, and those that accounting cannot place.
        return min(max(0, age - min(self._suspended.get((run.key, moment), 0), run.suspended)), run.elapsed)
