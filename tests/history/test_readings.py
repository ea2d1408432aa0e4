"""Sequences of readings that a live cluster cannot be made to give on demand."""

import pytest

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.snapshot import Shortfall
from tests.support.readings import NOW, Families, job

ENDINGS, REQUEUES = "slurm_job_endings_total", "slurm_job_requeues_total"
WAITS = "slurm_job_wait_duration_seconds_count"
FIRST = NOW - 50  # when the made-up jobs start
MISSED = {("jobs", "missed_endings"): 1}


def after(*readings, gap=60, min_job_age=300):
    """The counters once they show, and what the last of these readings said it missed."""
    families, site = Families(), SlurmSettings(min_job_age=min_job_age)
    for index, jobs in enumerate(readings):
        page = families(FIRST + index * gap, jobs=jobs, config=site)
    missed = page.by("slurm_agent_source_incomplete", "source", "reason")
    return families(FIRST + index * gap + 1, jobs=jobs, config=site), missed


def array(tasks, state="pending"):
    return job(10, state, tasks=tasks, array_id=10, nodes="")


def task(id, state, **more):
    return job(id, state, array_id=10, **more)


def test_the_first_reading_is_the_baseline():
    page, _ = after([job(1, "completed"), job(2, "running", restarts=2)])
    assert (page.total(ENDINGS), page.total(REQUEUES), page.total(WAITS)) == (None, None, None)


def test_a_new_series_is_0_first():
    families = Families()
    families(NOW - 60, jobs=[])
    pages = [families(jobs=[job(1, "failed")]) for _ in range(3)]
    for name in (ENDINGS, WAITS, "slurm_job_run_duration_seconds_count"):
        assert [page.total(name) for page in pages] == [0, 1, 1]


def test_a_job_that_is_completing_at_the_baseline_has_an_end_but_no_start():
    page, _ = after([job(1, "completing")], [job(1, "completed", start=FIRST - 9, end=FIRST + 1)])
    assert (page.total(ENDINGS), page.total(WAITS)) == (1, None)


def test_a_job_cancelled_while_it_is_being_requeued_started_once():
    page, _ = after(
        [], [job(1, "running")], [job(1, "completing", restarts=1)], [job(1, "cancelled", restarts=1)]
    )
    assert (page.total(ENDINGS), page.total(REQUEUES), page.total(WAITS)) == (1, 1, 1)


def test_a_job_that_is_requeued_after_its_end_ends_twice():
    page, _ = after(
        [], [job(1, "failed")], [job(1, "completed", restarts=1, submit=NOW + 20, start=NOW + 30)]
    )
    assert page.by(ENDINGS, "state") == {"failed": 1, "completed": 1}
    assert (page.total(REQUEUES), page.total(WAITS)) == (1, 2)


def test_a_failed_reading_loses_and_repeats_nothing():
    families = Families()
    families(jobs=[job(1, "completed"), job(2, "running")])
    assert families(failed=["jobs"]).total(ENDINGS) is None
    for _ in range(2):
        page = families(jobs=[job(1, "completed"), job(2, "timeout")])
    assert page.by(ENDINGS, "state") == {"timeout": 1}


def test_an_ended_task_that_squeue_hides_in_its_array_keeps_its_requeues():
    page, _ = after(
        [array(5), task(11, "failed", restarts=3)], [array(6)], [array(5), task(11, "running", restarts=4)]
    )
    assert (page.total(REQUEUES), page.total(ENDINGS)) == (1, None)


def test_tasks_that_leave_an_array_without_a_record_were_cancelled():
    page, missed = after([array(10)], [array(5), task(11, "running"), task(12, "completed")])
    assert (page.by(ENDINGS, "state"), missed) == ({"completed": 1, "cancelled": 3}, {})


def test_tasks_that_start_end_and_are_purged_are_not_taken_for_cancelled():
    readings = [array(10)], [array(9), task(11, "running")], [array(9), task(11, "completed")], [array(9)]
    assert after(*readings)[0].by(ENDINGS, "state") == {"completed": 1}


@pytest.mark.parametrize("min_job_age", [30, None])
def test_tasks_that_may_have_run_unseen_are_missed_and_not_cancelled(min_job_age):
    page, missed = after([array(10)], [array(5)], min_job_age=min_job_age)
    assert (page.total(ENDINGS), missed) == (None, MISSED)


def test_an_older_ending_that_is_still_listed_shows_that_nothing_was_purged():
    page, missed = after([array(10), job(1, "failed")], [array(5), job(1, "failed")], min_job_age=None)
    assert (page.by(ENDINGS, "state"), missed) == ({"cancelled": 5}, {})


def test_an_array_whose_task_list_is_cut_does_not_seem_cancelled():
    families, site = Families(), SlurmSettings(min_job_age=300)
    families(jobs=[array(1000)], config=site)
    cut = [Shortfall("jobs", "truncated_array", "")]
    assert families(jobs=[array(20)], config=site, shortfalls=cut).total(ENDINGS) is None


@pytest.mark.parametrize(
    ("gap", "min_job_age", "expected"),
    [(299, 300, {}), (300, 300, MISSED), (86400, 0, {}), (86400, None, {})],
)
def test_a_gap_longer_than_min_job_age_misses_endings(gap, min_job_age, expected):
    assert after([], [], gap=gap, min_job_age=min_job_age)[1] == expected


def test_without_min_job_age_a_running_job_that_vanishes_tells():
    assert after([job(1, "running")], [], min_job_age=None)[1] == MISSED
    assert after([job(1, "completed")], [], min_job_age=None)[1] == {}
