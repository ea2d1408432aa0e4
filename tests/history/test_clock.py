"""History when a clock is wrong or has been, and when it is far behind."""

import pytest
from msgspec.structs import replace

from otel_slurm.history.position import Position
from otel_slurm.model.scheduler import Diag
from otel_slurm.state.file import StateFile
from tests.history.test_runs import ENDINGS, TIME, record, running
from tests.support.readings import NOW, Families, job

INCOMPLETE, LAG = "slurm_agent_source_incomplete", "slurm_agent_history_lag_seconds"
HOUR = 3600


def short_job(id, end):
    return record(id=id, submit=end - 10, start=end - 10, end=end)


def read(families, times, records, jobs=lambda at: []):
    """Gives the last page. The records are those that the database has by then."""
    for at in times:
        page = families(at, jobs=jobs(at), accounting=[r for r in records if r.end <= at], diag=Diag())
    return page


@pytest.mark.parametrize("ahead, flags", [(180, {}), (2 * HOUR, {"clock_set_back": 1})])
def test_a_saved_position_in_the_future_is_mended(tmp_path, ahead, flags):
    """The first release saved such a position when its host's clock was ahead, and then read on."""
    records = [short_job(1, NOW + 30), *(short_job(id, NOW + 100 + 10 * id) for id in (2, 3, 4, 5))]
    state = StateFile(tmp_path)
    families = Families(state=state)
    read(families, (NOW, NOW + 60), records)
    positions = families.monitor.tables.open("position", str, Position)
    positions.put("runs", Position(NOW, NOW + 60 + ahead, NOW + 60 + ahead - 600, NOW + 60, True))
    families.monitor.tables.save()

    page = read(Families(state=state), range(NOW + 135, NOW + 400, 60), records)
    assert (page.total(ENDINGS), page.total(TIME, resource_type="cpu")) == (5, 50)
    assert (page.by(INCOMPLETE, "reason"), page.total(LAG)) == (flags, 0)


@pytest.mark.parametrize("ahead", [180, 2 * HOUR])
def test_no_run_counts_twice_when_the_controller_s_own_clock_is_set_back(ahead):
    families, wrong = Families(), NOW + ahead
    before = [short_job(id, wrong + 300 * id) for id in range(1, 7)]
    read(families, range(wrong, wrong + 1900, 60), before)
    after = [short_job(id, NOW + 2000 + 1200 * (id - 7)) for id in range(7, 15)]
    for at in range(NOW + 1900, NOW + 4 * HOUR, 60):
        filed = before + [run for run in after if run.end <= at]
        page = families(at, jobs=[], accounting=filed, diag=Diag())
    assert page.total(ENDINGS) == 14


def test_time_that_was_counted_ahead_is_set_against_later_growth():
    families = Families()
    read(families, (NOW - 1, NOW + 60, NOW + 300), [], lambda at: [running(at)] if at > NOW else [])
    totals = [
        read(families, [NOW + later], [], lambda at: [running(at)]).total(TIME, resource_type="cpu")
        for later in (180, 240, 360)
    ]
    assert totals == [300, 300, 360]


def test_a_guessed_time_moves_nothing_while_the_controller_is_down(tmp_path):
    state, records = StateFile(tmp_path), [short_job(1, NOW + 30), short_job(2, NOW + 200)]
    read(Families(state=state, max_catch_up=600), (NOW, NOW + 10), records)
    families = Families(state=state, max_catch_up=600)
    take = families.monitor.poller.read

    def take_without_controller(plan):
        snapshot = take(plan)
        snapshot.time_is_guessed = True
        return snapshot

    families.monitor.poller.read = take_without_controller
    for at in range(NOW + 9 * HOUR, NOW + 9 * HOUR + 300, 60):
        page = families(at, failed=["jobs", "diag"], accounting=records[:1])
    assert page.total(LAG) is None
    families.monitor.poller.read = take
    page = read(families, range(NOW + 400, NOW + 600, 60), records)
    assert (page.total(ENDINGS), page.by(INCOMPLETE, "reason")) == (2, {})


def test_history_has_caught_up_once_both_sources_are_read_to_the_first_job_list(tmp_path):
    state = StateFile(tmp_path)
    read(Families(state=state), (NOW, NOW + 60), [])
    monitor = (families := Families(state=state)).monitor
    seen, evaluate = [], monitor.evaluator.evaluate
    monitor.evaluator.evaluate = lambda snapshot, changes, *more, **named: (
        seen.append((changes.caught_up, changes.lag == 0)) or evaluate(snapshot, changes, *more, **named)
    )
    read(families, range(NOW + 24 * HOUR, NOW + 24 * HOUR + 900, 60), [])
    assert seen == sorted(seen)
    assert set(seen) == {(False, False), (True, True)}


def test_time_that_squeue_does_not_print_waits_since_the_job_may_have_been_suspended():
    def listed(elapsed, is_age):
        running = job(1, "running", submit=NOW, start=NOW, elapsed=elapsed)
        return [replace(running, elapsed_is_age=is_age)]

    families, seconds = Families(), "slurm_queue_resource_time_seconds_total"
    families(NOW - 60, jobs=[])
    pages = [families(NOW + age, jobs=listed(age, is_age=True)) for age in (60, 120, 180)]
    assert [page.total(seconds, resource_type="cpu") for page in pages] == [0, 0, 0]
    assert families(NOW + 300, jobs=listed(200, is_age=False)).total(seconds, resource_type="cpu") == 200
