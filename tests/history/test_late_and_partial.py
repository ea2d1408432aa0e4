"""Records that come late or change, and job lists that show less than there is."""

from otel_slurm.model.runs import AccountedRuns
from otel_slurm.model.scheduler import Diag
from otel_slurm.model.snapshot import Shortfall
from tests.history.test_runs import ENDINGS, TIME, play, record, running
from tests.support.readings import NOW, Families, job

INCOMPLETE = "slurm_agent_source_incomplete"


def test_a_record_that_is_committed_just_after_a_later_one_still_counts():
    later = [record(id=2, end=NOW + 103)]
    both = [record(id=1, end=NOW + 100), *later]
    assert play((NOW + 110, [], later), (NOW + 120, [], both), (NOW + 130, [], both))[-1].total(ENDINGS) == 2


def test_a_record_that_waits_for_its_steps_is_read_again_though_later_ones_have_come():
    later = record(id=2, end=NOW + 200)
    waiting, whole = ([record("cancelled", steps_ended=ended), later] for ended in (False, True))
    readings = (NOW + 210, [], waiting), (NOW + 220, [], whole), (NOW + 230, [], whole)
    assert play(*readings, enable=["efficiency"])[-1].by(ENDINGS, "state") == {"cancelled": 1, "completed": 1}


def test_a_job_is_not_taken_for_gone_while_the_list_has_bad_rows():
    families, bad_rows = Families(history="readings"), [Shortfall("jobs", "bad_rows", "")]
    families(NOW, jobs=[running(NOW)])
    for at in range(NOW + 60, NOW + 480, 60):
        families(at, jobs=[], shortfalls=bad_rows)
    page = families(NOW + 480, jobs=[running(NOW + 480)])
    assert (page.total(TIME, resource_type="cpu"), page.total(INCOMPLETE, reason="missed_endings")) == (
        480,
        None,
    )


def test_a_task_that_went_back_into_its_pending_array_has_not_finished():
    died = [record("node_fail", id=11, array_id=10, array_task=1)]
    waiting = [job(10, tasks=3, array_id=10)]
    readings = [(at, waiting, died) for at in range(NOW + 110, NOW + 500, 60)]
    again = [job(11, "running", array_id=10, restarts=1, submit=NOW + 100, start=NOW + 500, elapsed=0)]
    page = play(*readings, (NOW + 500, again, died), (NOW + 560, again, died))[-1]
    assert (page.total(ENDINGS), page.total("slurm_job_requeues_total")) == (None, 1)


def answer_with(families, change):
    """Lets `change` alter what accounting answers in the next reading."""
    poller, read = families.monitor.poller, families.monitor.poller.read

    def read_changed(plan):
        poller.read, snapshot = read, read(plan)
        snapshot.accounting = change(snapshot.accounting)
        return snapshot

    poller.read = read_changed


def test_an_answer_for_a_later_window_leaves_no_hole():
    families, records = Families(), [record(id=1, end=NOW + 100), record(id=2, end=NOW + 300)]
    families(NOW, jobs=[], accounting=[], diag=Diag())
    answer_with(families, lambda found: AccountedRuns(found.query._replace(start=NOW + 200), records[1:]))
    pages = [families(NOW + later, jobs=[], accounting=records, diag=Diag()) for later in (310, 320, 330)]
    assert pages[-1].total(ENDINGS) == 2


def test_an_unseen_job_is_flagged_where_its_earlier_runs_cannot_be_listed():
    families = Families()
    families(NOW, jobs=[], accounting=[])
    answer_with(families, lambda found: found._replace(has_earlier_runs=False))
    page = families(NOW + 900, jobs=[], accounting=[record()])
    assert page.by(INCOMPLETE, "reason") == {"unseen_runs": 1}
