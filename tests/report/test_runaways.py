"""Jobs that have no end in accounting, while Slurm changes under the report."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.report import source
from otel_slurm.slurm.backend import Parsed
from tests.report.accounting import Accounting, MadeUp

START, HOUR = 1_750_000_000, 3600


class WithOpenRuns(Accounting):
    """Thirty runs that have no end. The controller holds the jobs in `held`."""

    def __init__(self, backlogs=(), **fields):
        super().__init__([MadeUp(START, [HOUR])] * 30)
        self.listed = [replace(run, **{"end": None, "state": "running"} | fields) for run in self.listed]
        self.held, self.backlogs = list(self.listed), iter(backlogs)

    def runs(self, query, poll):
        return lambda: Parsed(
            [run for run in self.listed if not query.states or query.states == (run.state,)]
        )

    def read(self, name, poll):
        if name == "diag":
            return Parsed(SimpleNamespace(stats={"dbd_agent_queue_size": next(self.backlogs, 0)}))
        jobs = [SimpleNamespace(id=r.id, submit=r.submit, array_id=r.array_id, spec=r) for r in self.held]
        return Parsed({"jobs": jobs, "config": SlurmSettings(hidden=frozenset())}[name])


def usage(accounting):
    report = accounting.report("usage", START, START + HOUR)
    return report.tables["usage"].total["cpu_seconds"] // HOUR, report.unknown.get("runaway_jobs", "")


def test_a_job_that_resumes_between_two_queries_counts():
    class Resuming(WithOpenRuns):
        def runs(self, query, poll):
            return (lambda: Parsed([])) if query.states else super().runs(query, poll)

    assert usage(Resuming()) == (30, "")


@pytest.mark.parametrize(
    ("backlogs", "hours", "words"), [([1, 3, 1], 29, "are left out"), ([5] * 99, 30, "but are counted")]
)
def test_only_a_backlog_that_lasts_leaves_a_runaway_job_in_doubt(monkeypatch, backlogs, hours, words):
    monkeypatch.setattr(source, "_BETWEEN_CHECKS", 0)
    accounting = WithOpenRuns(backlogs)
    del accounting.held[7]
    counted, note = usage(accounting)
    assert (counted, words in note, ": 7 (sacct gives them 1.0 CPU-hours" in note) == (hours, True, True)


def test_pending_tasks_that_squeue_folds_into_one_row_are_no_runaways():
    accounting = WithOpenRuns(state="pending", start=None, array_id=1)
    del accounting.held[2:]
    report = accounting.report("waits", START, START + HOUR)
    assert (report.tables["waits"].total["waiting_jobs"], report.unknown) == (30, {})
