"""What no record tells: whether a job is a scrontab entry, and the resources that are no TRES."""

import pytest

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.nodes import Gres
from otel_slurm.model.scheduler import Diag
from tests.history.test_runs import record, running
from tests.support.readings import NOW, Families, job, node

REQUEUES, INCOMPLETE = "slurm_job_requeues_total", "slurm_agent_source_incomplete"


def play(readings, **always):
    families = Families()
    for at, jobs, records in [(NOW - 1, [], []), *readings, (readings[-1][0] + 1, *readings[-1][1:])]:
        page = families(at, jobs=jobs, accounting=records, diag=Diag(), **always)
    return page


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("has_scrontab, requeues, flag", [(False, 1, None), (True, None, 1)])
def test_an_entry_is_guessed_only_where_scrontab_is_on(is_listed, has_scrontab, requeues, flag):
    again = [job(1, restarts=1, submit=NOW + 100, eligible=NOW + 180)] if is_listed else []
    page = play(
        [(NOW + 110, again, [record("requeued", cron=True)])], config=SlurmSettings(has_scrontab=has_scrontab)
    )
    assert (page.total(REQUEUES), page.total(INCOMPLETE, reason="guessed_scrontab")) == (requeues, flag)


def test_the_job_list_s_word_beats_the_guess_from_a_record():
    """As for a job that was submitted with --begin=18:00."""
    listed = [running(NOW + 50, cron=False)]
    page = play([(NOW + 50, listed, []), (NOW + 110, [], [record("requeued", cron=True)])])
    states = page.by("slurm_job_outcome_time_seconds_total", "state", resource_type="cpu")
    assert (page.total(REQUEUES), states, page.total(INCOMPLETE)) == (1, {"requeued": 100}, None)


def test_an_entry_stays_one_when_its_next_start_is_121_seconds_off():
    readings = [
        (NOW + 10, [job(1, restarts=7, submit=NOW + 5, eligible=NOW + 60)], []),
        (NOW + 130, [job(1, restarts=8, submit=NOW + 119, eligible=NOW + 240)], []),
    ]
    assert play(readings).total(REQUEUES) is None


@pytest.mark.parametrize(
    "tracks_gpus, is_seen, flag", [(False, False, 1), (False, True, None), (True, False, None)]
)
def test_a_run_that_no_list_showed_may_have_held_gpus(tracks_gpus, is_seen, flag):
    page = play(
        [(NOW + 50, [running(NOW + 50)] if is_seen else [], []), (NOW + 110, [], [record()])],
        config=SlurmSettings(tracks_gpus=tracks_gpus),
        nodes=[node(gres=(Gres("gpu", "a100", 4, 0),))],
    )
    assert page.total(INCOMPLETE, reason="untracked_resources") == flag


@pytest.mark.parametrize("pool, flag", [("batch", 1), ("other", None)])
def test_a_licence_that_a_record_lacked_is_missed_in_later_runs_of_that_pool(pool, flag):
    seen = running(NOW + 50, resources={"cpu": 1, "node": 1, "license/matlab": 1})
    records = [record(), record(id=2, end=NOW + 105, partition=pool)]
    page = play([(NOW + 50, [seen], []), (NOW + 110, [], records)])
    assert page.total(INCOMPLETE, reason="untracked_resources") == flag
