"""What ended runs used, and the advice for them, exactly as `otel-slurm job` gives both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from otel_slurm.explain.advice import advise
from otel_slurm.explain.measured import add_measured, measured_window
from otel_slurm.explain.report import RunReport
from otel_slurm.explain.runs import run_report
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.source import unreadable_in
from otel_slurm.support.errors import SourceError

if TYPE_CHECKING:
    from otel_slurm.explain.store import PrometheusStore

_RUNS_PER_QUERY = 1000
_RUNS_PER_STORE_QUERY = 50
_MAY_RUN_AGAIN = ("requeued", "resizing", "node_fail", "preempted", "boot_fail")


class UsedRun(NamedTuple):
    run: ListedRun
    report: RunReport


class UseReader:
    """Give it each batch, and then call `rest`."""

    def __init__(self, context: ReportContext) -> None:
        self._source = context.source
        self._store: PrometheusStore | None = None
        if context.config.prometheus:
            from otel_slurm.explain import store  # requests is slow to import

            self._store = store.PrometheusStore(context.config.prometheus, context.cluster_name)
        # A job's runs share their series in the store, so a run waits here for the next one's start.
        self._kept: list[ListedRun] = []
        self._later_starts: dict[int, list[int]] = {}

    def note_starts(self, runs: Sequence[ListedRun]) -> None:
        """Takes each batch before the filters do."""
        if self._store:
            for run in runs:
                if run.state in _MAY_RUN_AGAIN:
                    self._later_starts.setdefault(run.id, [])
            for run in runs:
                if run.start and run.id in self._later_starts:
                    self._later_starts[run.id].append(run.start)

    def read(self, runs: Sequence[ListedRun]) -> Iterator[UsedRun]:
        """The runs must have started and ended."""
        for first in range(0, len(runs), _RUNS_PER_QUERY):
            batch = list(runs[first : first + _RUNS_PER_QUERY])
            found = self._source.ask(partial(self._source.backend.with_use, batch))
            if problem := unreadable_in(found):
                self._source.note("unreadable_steps", f"Some steps are unreadable: {problem}.")
            self._kept += (run for run in found.value if run.id in self._later_starts)
            yield from self._judged([run for run in found.value if run.id not in self._later_starts])

    def rest(self) -> Iterator[UsedRun]:
        yield from self._judged(self._kept)

    def _judged(self, runs: Sequence[ListedRun]) -> list[UsedRun]:
        used = [UsedRun(run, run_report(run, run.memory_per)) for run in runs]
        for batch in _with_distinct_ids(used) if self._store else ():
            self._ask_store(batch)
        for _, report in used:
            report.advice = list(advise(report))
        return used

    def _ask_store(self, batch: Sequence[UsedRun]) -> None:
        if not self._store:
            return
        windows = [measured_window(run, self._next_start(run), self._source.now) for run, _ in batch]
        try:
            memory = self._store.peak_memory(windows)
            gpus = self._store.gpu_times([w for w, (run, _) in zip(windows, batch, strict=True) if run.gpus])
        except SourceError as error:
            self._source.note(
                "store", f"What the node agents measured is missing for some or all runs: {error}"
            )
            self._store = None  # each further try could take a whole timeout
            return
        for run, report in batch:
            add_measured(report, memory.get(run.id), gpus.get(run.id, []))

    def _next_start(self, run: ListedRun) -> int | None:
        later = (start for start in self._later_starts.get(run.id, ()) if start > (run.start or 0))
        return min(later, default=None)


def _with_distinct_ids(runs: Sequence[UsedRun]) -> Iterator[list[UsedRun]]:
    """Batches for the store, whose answer tells runs apart only by their job id."""
    rounds: dict[int, list[UsedRun]] = defaultdict(list)
    seen: dict[int, int] = defaultdict(int)
    for used in runs:
        rounds[seen[used.run.id]].append(used)
        seen[used.run.id] += 1
    for same_round in rounds.values():
        for first in range(0, len(same_round), _RUNS_PER_STORE_QUERY):
            yield same_round[first : first + _RUNS_PER_STORE_QUERY]
