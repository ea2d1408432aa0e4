"""Accounting that is slow, late, hidden, or has more to give than one query takes."""

import pytest

from otel_slurm.history.cursor import AccountingCursor
from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.runs import AccountingQuery
from otel_slurm.model.scheduler import Diag
from otel_slurm.model.snapshot import Shortfall
from tests.history.test_runs import ENDINGS, record
from tests.support.readings import NOW, Families, job

INCOMPLETE = "slurm_agent_source_incomplete"


@pytest.mark.parametrize("interval, runs_per_second", [(60, 3), (300, 1)])
def test_it_catches_up_though_an_interval_holds_more_runs_than_a_query_should(interval, runs_per_second):
    cursor, position = AccountingCursor(100, interval), NOW - 3000
    for now in range(NOW, NOW + 60 * interval, interval):
        start, end = cursor.window(position, now)
        runs = [record(end=second) for second in range(start, end + 1)] * runs_per_second
        position = cursor.advance(position, AccountingQuery(start, end), runs, now)
    assert position == now


def test_records_that_the_controller_holds_for_hours_show_as_lag_and_then_count():
    families = Families()
    families(jobs=[], accounting=[], diag=Diag())
    for minute in range(10, 430, 10):
        page = families(
            NOW + 60 * minute, jobs=[], accounting=[], diag=Diag(stats={"dbd_agent_queue_size": 9})
        )
    assert page.total("slurm_agent_history_lag_seconds") == 7 * 3600
    for minute in range(421, 426):
        page = families(NOW + 60 * minute, jobs=[], accounting=[record(end=NOW + 600)], diag=Diag())
    assert (page.total(ENDINGS), page.total("slurm_agent_history_lag_seconds")) == (1, 0)


@pytest.mark.parametrize("reason", ["bad_rows", "command_error"])
def test_records_that_were_left_out_are_a_gap(reason):
    families = Families()
    families(jobs=[], accounting=[], shortfalls=[Shortfall("accounting", reason, "")])
    page = families(NOW + 60, jobs=[], accounting=[])
    assert page.total(INCOMPLETE, reason="missing_records") == 1


def test_a_slow_first_answer_is_not_taken_for_no_accounting():
    families = Families(history="accounting")
    families(jobs=[], pending=["accounting"])
    assert families(NOW + 60, jobs=[], accounting=[]).total(INCOMPLETE) is None


def test_with_hidden_accounting_an_ending_outlasts_a_failing_job_list():
    hidden = [Shortfall("accounting", "private_data", "")]
    always = {"config": SlurmSettings(min_job_age=3600), "accounting": [], "shortfalls": hidden}
    families = Families()
    families(jobs=[], **always)
    for minute in range(1, 15):
        families(NOW + 60 * minute, failed=["jobs"], **always)
    ended = [job(5, "completed", submit=NOW + 10, start=NOW + 10, end=NOW + 60)]
    assert [families(NOW + 60 * minute, jobs=ended, **always) for minute in (15, 16)][-1].total(ENDINGS) == 1
