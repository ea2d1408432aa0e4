"""How long jobs waited, from eligible to started."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.grouping import UNKNOWN, Key, main_gpu_type
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Column, Row, Table

_COLUMNS = [
    Column("jobs", "jobs started", "count"),
    Column("median_seconds", "median wait", "duration"),
    Column("p90_seconds", "90th percentile", "duration"),
    Column("longest_seconds", "longest", "duration"),
    Column("waiting_jobs", "still waiting", "count"),
    Column("longest_waiting_seconds", "for up to", "duration"),
]


class Waits(Subject):
    needs_running = needs_waiting = True

    def __init__(self, context: ReportContext, keys: Sequence[str] = ()) -> None:
        keys = keys or context.request.by or ["partition"]
        self._context = context
        self._grouping = context.grouping(*keys)
        self._calendar = context.calendar(keys)
        # For each row, the number of jobs by the seconds of their wait.
        self._started: dict[Key, Counter[int]] = defaultdict(Counter)
        self._waiting: dict[Key, Counter[int]] = defaultdict(Counter)
        self._resized: set[tuple[int, int | None]] = set()

    def add_unfiltered(self, runs: list[ListedRun]) -> None:
        # A resize closes the job's record and opens another, which is no new start.
        self._resized.update((run.id, run.end) for run in runs if run.state == "resizing")

    def add(self, runs: list[ListedRun]) -> None:
        period = self._context.period
        for run in runs:
            eligible = run.eligible or run.submit
            if run.start and period.holds(run.start):
                if run.key not in self._resized and run.start >= run.submit:
                    self._started[self._key(run, run.start)][max(0, run.start - eligible)] += 1
            elif (run.start or run.end or period.end) >= period.end > eligible:
                self._waiting[self._key(run, period.end)][period.end - eligible] += run.tasks

    def tables(self) -> dict[str, Table]:
        keys = {*self._started, *self._waiting}
        rows = [self._grouping.row(key, **_figures(self._started[key], self._waiting[key])) for key in keys]
        started: Counter[int] = Counter()
        waiting: Counter[int] = Counter()
        for key in keys:
            started.update(self._started[key])
            waiting.update(self._waiting[key])
        rows = self._grouping.in_order(rows, lambda row: row["p90_seconds"] or 0)
        return {"waits": Table([*self._grouping.columns, *_COLUMNS], rows, _figures(started, waiting))}

    def _key(self, run: ListedRun, moment: int) -> Key:
        # Accounting gives the GPUs that a job got, so those of one that has not started are unknown.
        is_known = run.start and not (
            "gpu_type" in self._grouping.keys and self._context.gpus.is_unknown(run)
        )
        return self._grouping.key(
            run, self._calendar.day_of(moment), main_gpu_type(run) if is_known else UNKNOWN
        )


def _figures(started: Counter[int], waiting: Counter[int]) -> Row:
    waits = sorted(started.elements())
    count = len(waits)
    return {
        "jobs": count,
        "median_seconds": (waits[(count - 1) // 2] + waits[count // 2]) / 2 if waits else None,
        "p90_seconds": waits[-(-9 * count // 10) - 1] if waits else None,  # nine in ten waited no longer
        "longest_seconds": waits[-1] if waits else None,
        "waiting_jobs": waiting.total(),
        "longest_waiting_seconds": max(waiting, default=None),
    }
