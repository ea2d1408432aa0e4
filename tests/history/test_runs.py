"""Single runs whose record differs from what the job list showed."""

import pytest
from msgspec.structs import replace

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.runs import Run
from otel_slurm.model.scheduler import Diag
from otel_slurm.slurm.commands.accounting import parse_runs
from otel_slurm.slurm.recording.upgrade import with_todays_columns
from otel_slurm.slurm.transport import Reply
from tests.support.readings import NOW, Families, job

TIME, ENDINGS = "slurm_queue_resource_time_seconds_total", "slurm_job_endings_total"


def record(state="completed", id=1, submit=NOW, start=NOW, end=NOW + 100, cpus=1, **more):
    place = {"account": "physics", "partition": "batch", "qos": "normal", "user": "ann", "nodes": "n1"}
    times = {"submit": submit, "eligible": submit, "start": start, "end": end, "elapsed": end - start}
    return Run(id=id, state=state, resources={"cpu": cpus, "node": 1}, **place | times | more)


def running(at, id=1, start=NOW, cpus=1, **more):
    more.setdefault("resources", {"cpu": cpus, "node": 1})
    return job(id, "running", submit=start, eligible=start, start=start, elapsed=at - start, **more)


def play(*readings, first=NOW - 1, **settings):
    """Each reading is its time, its jobs and the database's records. Gives the pages."""
    families = Families(**settings)
    steps = [(first, [], []), *readings] if first else readings
    return [families(time, jobs=jobs, accounting=records, diag=Diag()) for time, jobs, records in steps]


def cpu_seconds(pages):
    return [page.total(TIME, resource_type="cpu") for page in pages]


def test_time_from_before_the_first_reading_is_not_counted():
    ended = [record(submit=NOW - 1000, start=NOW - 1000, end=NOW + 100)]
    listed = [(at, [running(at, start=NOW - 1000)], []) for at in (NOW, NOW + 60)]
    assert cpu_seconds(play(*listed, (NOW + 120, [], ended), first=None)) == [0, 60, 100]


def test_an_end_that_is_dated_back_is_set_against_later_growth():
    dated_back = [record("failed", end=NOW + 70)]
    pages = play(
        *((at, [running(at)], []) for at in (NOW + 10, NOW + 100)),
        *((at, [running(at, 2, NOW + 110)], dated_back) for at in (NOW + 120, NOW + 180)),
    )
    assert cpu_seconds(pages) == [None, 0, 100, 100, 70 + 70]


def test_a_job_that_shrinks_is_counted_by_both_its_records_and_starts_and_ends_once():
    first = [record("resizing", end=NOW + 50, cpus=4)]
    both = [*first, record(submit=NOW + 50, start=NOW + 50, end=NOW + 200, cpus=2)]
    page = play(
        (NOW + 30, [running(NOW + 30, cpus=4)], []),
        *((at, [running(at, cpus=2)], first) for at in (NOW + 90, NOW + 150)),
        *((at, [], both) for at in (NOW + 210, NOW + 270)),
    )[-1]
    assert page.total(TIME, resource_type="cpu") == 4 * 50 + 2 * 150
    assert (page.total("slurm_job_wait_duration_seconds_count"), page.total(ENDINGS)) == (1, 1)


def test_gpus_that_are_no_tres_are_kept_from_the_job_list():
    listed = running(NOW + 30, resources={"cpu": 1, "node": 1, "gpu": 2})
    page = play((NOW + 30, [listed], []), (NOW + 120, [], [record()]))[-1]
    assert page.total(TIME, resource_type="gpu") == 200


def test_a_record_that_has_lost_its_allocation_counts_with_the_job_lists():
    bare = replace(record("cancelled"), resources={})
    listed = (NOW + 30, [running(NOW + 30, cpus=2)], [])
    page = play(listed, *((NOW + n, [], [bare]) for n in (120, 180)))[-1]
    assert page.total(TIME, resource_type="cpu") == 200
    assert page.by("slurm_job_outcome_time_seconds_total", "state", resource_type="cpu") == {"cancelled": 200}


def test_a_record_whose_start_is_not_filed_yet_is_waited_for():
    pages = play(
        (NOW + 101, [], [record(partition="none")]), *((NOW + n, [], [record()]) for n in (106, 111))
    )
    assert pages[-1].by(ENDINGS, "pool") == {"batch": 1}


def test_a_record_that_never_comes_is_flagged_and_the_run_counts_as_listed():
    ended = job(1, "failed", submit=NOW, start=NOW, end=NOW + 40, elapsed=40)
    page = play(*((NOW + 60 * n, [ended], []) for n in range(1, 10)))[-1]
    assert page.by("slurm_agent_source_incomplete", "reason") == {"missing_records": 1}
    assert page.by("slurm_job_outcome_time_seconds_total", "state", resource_type="cpu") == {"failed": 40}
    assert page.total(ENDINGS) == 1


def test_history_that_must_come_from_accounting_is_absent_without_it():
    families = Families(history="accounting")
    pages = [families(at, jobs=[running(at)]) for at in (NOW, NOW + 60)]
    assert pages[-1].total(TIME) is None
    assert pages[-1].by("slurm_agent_source_incomplete", "source", "reason") == {
        ("accounting", "not_offered"): 1
    }


@pytest.mark.parametrize(
    ("cron", "eligible", "requeues"),
    [(True, NOW + 7, None), (False, NOW + 180, 1), (None, NOW + 180, None), (None, NOW + 180 - 59, 1)],
)
def test_a_scrontab_entry_is_not_requeued(cron, eligible, requeues):
    families = Families()
    families(NOW - 10, jobs=[running(NOW - 10, start=NOW - 20, cron=cron)])
    again = job(1, restarts=1, submit=NOW, eligible=eligible, cron=cron)
    assert [families(NOW + n, jobs=[again]) for n in (1, 2)][-1].total("slurm_job_requeues_total") == requeues


def test_tasks_are_not_called_cancelled_on_the_word_of_an_old_min_job_age():
    families, long, short = Families(), SlurmSettings(min_job_age=300), SlurmSettings(min_job_age=2)
    array = {"array_id": 10, "nodes": ""}
    families(NOW, jobs=[job(10, tasks=400, **array)], config=long)
    families(NOW + 60, jobs=[job(10, tasks=269, **array)], config=long, stale=["config"])
    pages = [families(NOW + n, jobs=[job(10, tasks=269, **array)], config=short) for n in (120, 180)]
    assert pages[-1].total(ENDINGS) is None
    assert pages[-1].by("slurm_agent_source_incomplete", "reason") == {"missed_endings": 1}


def test_sacct_s_spellings_of_jobs_that_never_ran():
    header = "JobIDRaw|JobID|State|UID|Account|Partition|QOS|Submit|Start|End|ElapsedRaw|NodeList|AllocTRES"
    rows = [
        f"6|6_[0,3-9%2]|CANCELLED by 0|1|a|p,q|normal|{NOW}|{NOW}|{NOW}|0|None assigned|",
        f"2|2|CANCELLED|1|a|p|normal|{NOW}|None|{NOW}|0|None assigned|cpu=1,node=1",
        f"3|3|RUNNING|1|a|p|normal|{NOW}|{NOW}|Unknown|5|n1|cpu=1,node=1",
    ]
    runs = parse_runs(with_todays_columns(Reply(("sacct",), 0, "\n".join([header, *rows]).encode()))).value
    assert [(run.id, run.tasks, run.partition, run.start, run.resources) for run in runs] == [
        (6, 8, "p", None, {}),
        (2, 1, "p", None, {}),
    ]


@pytest.mark.parametrize(
    "state, step_end, use, has_ended",
    [
        ("CANCELLED", NOW + 9, "", False),
        ("TIMEOUT", NOW + 9, "", False),
        ("CANCELLED", NOW + 9, "mem=5M", True),
        ("CANCELLED", NOW + 14, "", True),
        ("COMPLETED", NOW + 9, "", True),  # where nothing is gathered
    ],
)
def test_a_step_that_has_the_jobs_end_and_no_use_is_still_running(state, step_end, use, has_ended):
    rows = (
        "JobIDRaw|State|UID|Account|Partition|QOS|Start|End|ElapsedRaw|AllocTRES|TotalCPU|TRESUsageInTot",
        f"1|{state}|1|a|p|normal|{NOW}|{NOW + 9}|9|cpu=1|00:00:00|",
        f"1.batch|{state}||a|||{NOW}|{step_end}|9|cpu=1|00:00:00|{use}",
    )
    [run] = parse_runs(with_todays_columns(Reply(("sacct",), 0, "\n".join(rows).encode()))).value
    assert run.steps_ended == has_ended


def test_a_window_whose_only_row_is_unreadable_is_flagged_and_passed():
    found = parse_runs(Reply(("sacct",), 0, b"JobIDRaw|End\n1|a|b\n"))
    assert (found.value, list(found.shortfalls)) == ([], ["bad_rows"])


def test_a_name_with_a_line_break_cannot_forge_a_row():
    account = f"a|p|normal|{NOW}|{NOW + 9}|9|cpu=1\n\n2|FAILED|1|victim"
    rows = (
        (
            "JobIDRaw",
            "State",
            "UID",
            "Account",
            "Partition",
            "QOS",
            "Start",
            "End",
            "ElapsedRaw",
            "AllocTRES",
        ),
        (1, "FAILED", 1, account, "p", "normal", NOW, NOW + 9, 9, "cpu=1"),
    )
    table = "".join("|0123abcd|".join(map(str, row)) + "\n" for row in rows)
    found = parse_runs(with_todays_columns(Reply(("sacct",), 0, table.encode())))
    assert ([run.account for run in found.value], found.shortfalls) == ([account], {})


@pytest.mark.parametrize(
    "state, families, waits",
    [("cancelled", ["efficiency"], True), ("cancelled", [], False), ("node_fail", ["efficiency"], False)],
)
def test_a_record_waits_for_its_steps_only_where_their_use_is_needed(state, families, waits):
    records = [record(state, steps_ended=False)]
    pages = play(*((NOW + later, [], records) for later in (110, 120, 410, 420)), enable=families)
    assert cpu_seconds(pages)[2::2] == [None if waits else 100, 100]
