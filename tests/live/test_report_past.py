"""`otel-slurm report` over hours and days. Real jobs' records are moved back to the last month."""

import time
from collections import Counter
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest

from tests.live.ways import WAYS
from tests.support.accounting import add_rows, sql, wait_for_ends, wait_for_starts
from tests.support.daemons import wait_until
from tests.support.reports import amounts_by, configure_database, period, report, run_report, sacct_usage
from tests.support.slurm import Node, Site, Slurm, release

HOUR, DAY = 3600, 86400
STRETCH = 7001  # seconds in a unit of the jobs' times, so that no time falls on a whole hour
_THIS_MONTH = datetime.now(timezone.utc).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
MONTH = int((_THIS_MONTH - timedelta(days=1)).replace(day=1).timestamp())  # the last month's start
ORIGIN, START, END = MONTH - DAY + 17, MONTH - DAY, MONTH + 3 * DAY
NEXT_MONTH = (_THIS_MONTH + timedelta(days=31)).replace(day=1).timestamp()


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    site = Site(
        nodes=[Node("n1", gres="gpu:a100:4"), Node("kept", cpus=8), Node("plain")],
        partitions=["batch Nodes=n1,kept Default=YES", "cpu Nodes=plain"],
        accounts={"science,ml": "", "physics,chem": "parent=science"},
        settings={"AccountingStorageTRES": "gres/gpu"},
    )
    with Slurm(site) as slurm:
        wait_until(lambda: "gres|gpu|" in slurm.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        began = int(time.time())
        slurm.run(
            "scontrol create reservation reservation=own starttime=now duration=60 nodes=kept accounts=chem"
        )
        paused = slurm.start("-A ml -w n1 -c 4 --gres=gpu:2", "games")
        times = {  # the first midnight is between 12 and 13
            paused: (1, 21),
            slurm.start("-A physics -w n1 -c 3", "bin"): (2, 21),
            slurm.start("-A science -p cpu -c 5"): (3, 21),
            slurm.start("-A chem --reservation=own -c 2", "man"): (4, 8),
        }
        wait_for_starts(slurm, *times)
        for change in ("suspend", "resume"):
            slurm.run(f"scontrol {change} {paused}")
            time.sleep(1)  # so that each record has a length
        slurm.run(f"scancel {' '.join(times)}")
        wait_until(lambda: not slurm.run("squeue -h"), "the jobs to end")
        slurm.run("scontrol delete reservation=own")
        wait_for_ends(slurm, *times)
        unfinished = f"select 1 from lab_resv_table where time_end > {began + 1800}"
        wait_until(lambda: not sql(slurm, unfinished), "the reservation's end")
        _move_back(slurm, began, times, paused, suspension=(9, 17))
        slurm.run(f"sacctmgr -i rollup uts{START} uts{END}")
        yield slurm


def _move_back(slurm, began, times, paused, suspension):
    """Gives each record its times, which would otherwise depend on how fast this machine is."""

    def move(table, start, end, condition="true", more=""):
        span = f"time_start = {ORIGIN + start * STRETCH}, time_end = {ORIGIN + end * STRETCH}"
        sql(slurm, f"update lab_{table}_table set {span} {more} where {condition}")

    for job, (start, end) in times.items():
        of_job = f"job_db_inx = {sql(slurm, f'select job_db_inx from lab_job_table where id_job = {job}')}"
        suspended = f", time_suspended = {(suspension[1] - suspension[0]) * STRETCH * (job == paused)}"
        move("job", start, end, of_job, f"{suspended}, time_submit = {ORIGIN}, time_eligible = {ORIGIN}")
        move("step", start, end, of_job, suspended)
    move("suspend", *suspension)
    move("resv", 0, 22)
    sql(
        slurm,
        f"update lab_event_table set time_start = time_start - {began - START + DAY} where node_name = ''",
    )
    sql(slurm, f"update lab_event_table set time_end = time_end - {began - START + DAY} where time_end")


def _sreport(slurm, start, end, tres):
    """Seconds by account, each with all below it."""
    command = (
        f"sreport -nP -t seconds -T {tres} cluster AccountUtilizationByUser start=uts{start} end=uts{end}"
    )
    rows = (line.split("|") for line in slurm.run(f"{command} format=Accounts,Login,Used").splitlines())
    return {account: int(used) for account, login, used in rows if not login and int(used)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("zone", "offset"), [("UTC", 0), ("<+0530>-5:30", -19800)])
def test_days_and_months_equal_sacct(cluster, way, zone, offset):
    midnights = [START - HOUR, *(MONTH + offset + days * DAY for days in (0, 1, 2)), END - 6 * HOUR]
    span = period(midnights[0], midnights[-1])
    if not offset:
        midnights.insert(1, START)
    by_day, by_month = (
        report(cluster, way, "usage", *span, "--by", f"{key},account", env={"TZ": zone})
        for key in ("day", "month")
    )
    assert amounts_by({"rows": [by_day["total"]]}) == sacct_usage(cluster, START - HOUR, END, lambda _: ())
    if way == "rest" and release() < (23, 11):
        assert "only from the API v0.0.40" in by_day["unknown"]["suspensions"]
        return

    def expected(cuts, form):
        rows = {}
        for start, end in pairwise(cuts):
            name = time.strftime(form, time.gmtime(start - offset))
            rows |= sacct_usage(cluster, start, end, lambda row, name=name: (name, row["Account"]))
        return rows

    assert amounts_by(by_day, "day", "account") == expected(midnights, "%Y-%m-%d")
    months = expected([midnights[0], MONTH + offset, midnights[-1]], "%Y-%m")
    assert amounts_by(by_month, "month", "account") == months
    assert len({month for month, _ in months}) == 2
    # In a zone that is ahead, the next month may have begun, or may be about to.
    month = "last" if time.time() + 300 < NEXT_MONTH + offset else max(months)[0]
    last = report(cluster, way, "usage", "--month", month, "--by", "month,account", env={"TZ": zone})
    assert amounts_by(last, "month", "account") == {
        key: row for key, row in months.items() if key[0] == max(months)[0]
    }


@pytest.mark.parametrize(("start", "end"), [(START, END), (START + 5 * HOUR, MONTH + 7 * HOUR)])
def test_it_reconciles_with_sreport_where_a_reservation_stood_idle(cluster, start, end):
    found = report(cluster, "commands", "usage", *period(start, end))
    assert found["unknown"] == {}
    for resource, tres in (("cpu", "cpu"), ("gpu", "gres/gpu")):
        charged = Counter()
        for row in found["rows"]:
            above = ["science"] if row["account"] in ("physics", "chem") else []
            seconds = row[f"{resource}_seconds"] + row[f"idle_reserved_{resource}_seconds"]
            charged.update(dict.fromkeys([row["account"], *above, "root"], seconds))
        assert +charged == _sreport(cluster, start, end, tres)

    # The reservation had 8 CPUs. Slurm takes all of it for used while any job runs in it.
    def seconds_in_period(table, condition):
        overlap = f"least(time_end, {end}) - greatest(time_start, {start})"
        return int(
            sql(cluster, f"select sum(cast({overlap} as signed)) from lab_{table}_table where {condition}")
        )

    idle = 8 * (seconds_in_period("resv", "true") - seconds_in_period("job", "id_resv"))
    assert {row["account"]: row["idle_reserved_cpu_seconds"] for row in found["rows"]} == {
        "chem": idle,
        **dict.fromkeys(("ml", "physics", "science"), 0),
    }
    assert idle > 0
    by_day = report(cluster, "commands", "usage", *period(start, end), "--by", "day,user,partition")
    assert by_day["total"] == found["total"]


def test_idle_reserved_time_is_unknown_under_a_filter_that_sreport_lacks(cluster):
    found = report(cluster, "commands", "usage", *period(START, END), "--partition", "batch")
    assert (found["total"]["idle_reserved_cpu_seconds"], list(found["unknown"])) == (None, ["idle_reserved"])


def test_idle_reserved_time_is_of_whole_hours_that_are_rolled_up(cluster):
    whole = report(cluster, "commands", "usage", *period(START + HOUR, MONTH))["total"]
    wider = report(cluster, "commands", "usage", *period(START + 1, MONTH + 60))
    assert wider["total"]["idle_reserved_cpu_seconds"] == whole["idle_reserved_cpu_seconds"]
    assert "whole hours" in wider["unknown"]["idle_reserved"]
    short = report(cluster, "commands", "usage", *period(MONTH + 1, MONTH + 60))
    assert short["total"]["idle_reserved_cpu_seconds"] is None


def test_the_overview_has_the_capacity_of_that_time(cluster):
    found = report(cluster, "commands", *period(START, END))
    assert [(row["cpu_capacity_seconds"], row["gpu_capacity_seconds"]) for row in found["rows"]] == [
        (72 * DAY, 4 * DAY)
    ] * 4
    first_day = sacct_usage(cluster, START, MONTH, lambda _: ())[()]
    assert found["rows"][0]["cpu_utilization"] == round(first_day["cpu_seconds"] / (72 * DAY), 4)


def test_a_burst_of_runs_after_a_quiet_time_is_read_in_pieces(cluster):
    began = END + 20 * DAY
    times = dict.fromkeys(("time_submit", "time_eligible", "time_start"), f"{began} + seq div 10")
    add_rows(
        cluster, 120_000, id_assoc=2, time_end=f"{began} + seq div 10 + 7", tres_alloc="'1=2,4=1'", **times
    )
    try:
        total = report(cluster, "commands", "usage", *period(END, began + DAY))["total"]
    finally:
        sql(cluster, "delete from lab_job_table where id_job > 1000")
    assert (total["runs"], total["cpu_seconds"]) == (120_000, 120_000 * 2 * 7)


def test_an_unreadable_row_is_named(cluster):
    times = dict.fromkeys(("time_submit", "time_eligible", "time_start"), END)
    add_rows(cluster, 2, time_end=END + 5, tres_alloc="'1=2,4=1'", **times)
    # Slurm prints no unreadable row on demand, so a wrapper spoils one.
    wrapper = cluster.folder / "wrappers/sacct"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f"#!/bin/sh\nPATH={cluster.env['PATH']} sacct \"$@\" | sed '/^10000002/s/cpu=2/cpu=?/'\n"
    )
    wrapper.chmod(0o755)
    try:
        env = {"PATH": f"{wrapper.parent}:{cluster.env['PATH']}"}
        found = report(cluster, "commands", "usage", *period(END, END + HOUR), env=env)
        in_csv = run_report(
            cluster, "commands", "usage", *period(END, END + HOUR), "--format", "csv", env=env
        )
    finally:
        sql(cluster, "delete from lab_job_table where id_job > 1000")
    assert found["total"]["cpu_seconds"] == 10
    assert "left out 1 of 2 rows" in found["unknown"]["unreadable_rows"]
    assert "left out 1 of 2 rows" in in_csv.stderr


def test_purges_are_named(cluster):
    before = report(cluster, "commands", "usage", *period(START, MONTH))
    sql(cluster, "rename table lab_suspend_table to kept; create table lab_suspend_table like kept")
    try:
        halves = [
            report(cluster, "commands", "usage", *period(*span)) for span in ((START, MONTH), (MONTH, END))
        ]
    finally:
        sql(cluster, "drop table lab_suspend_table; rename table kept to lab_suspend_table")
    assert all("PurgeSuspendAfter" in half["unknown"]["suspensions"] for half in halves)
    assert halves[0]["total"]["gpu_seconds"] > before["total"]["gpu_seconds"]
    whole = sacct_usage(cluster, START, END, lambda _: ())[()]
    assert sum(half["total"]["gpu_seconds"] for half in halves) == whole["gpu_seconds"]

    configure_database(cluster, "PurgeJobAfter=24months")
    old = ("--from", f"{_THIS_MONTH.year - 3}-01-01", "--to", f"{_THIS_MONTH.year - 3}-01-03")
    for way in WAYS:
        assert "purge" in report(cluster, way, "usage", *old)["unknown"]["purged_jobs"]
        assert "purged_jobs" not in report(cluster, way, "usage", *period(START + DAY, END))["unknown"]


def test_a_deleted_account_stays_in_its_branch(cluster):
    cluster.run("sacctmgr -i add account old|one parent=science")
    times = dict.fromkeys(("time_submit", "time_eligible", "time_start"), END)
    association = "(select id_assoc from lab_assoc_table where acct = 'old|one')"
    add_rows(cluster, 1, id_assoc=association, time_end=END + 5, tres_alloc="'1=2,4=1'", **times)
    sql(
        cluster, "update lab_assoc_table set creation_time = creation_time - 3 * 86400"
    )  # a new one is erased
    cluster.run("sacctmgr -i delete account old|one")
    for way in WAYS:
        found = report(cluster, way, "usage", *period(END, END + HOUR), "--branch", "science")
        if way == "rest":  # it shows no deleted account
            assert "old|one" in found["unknown"]["accounts"]
        else:
            assert [(row["account"], row["cpu_seconds"]) for row in found["rows"]] == [("old|one", 10)]


def test_gpus_that_accounting_does_not_track_are_unknown(cluster, tmp_path):
    cluster.restart_controller(AccountingStorageTRES=None)
    began = int(time.time())
    options = ("-A ml --gres=gpu:2 -w n1", "-A physics -p cpu")
    wait_for_ends(cluster, *(cluster.submit(each, script="sleep 1") for each in options))
    time.sleep(1)
    (tmp_path / "prices.toml").write_text("[[prices]]\ncpu_hour = 3600\ngpu_hour = 1\n")
    found = report(
        cluster, "commands", "usage", *period(began, time.time()), "--config", tmp_path / "prices.toml"
    )
    rows = {row["account"]: row for row in found["rows"]}
    assert (rows["ml"]["gpu_seconds"], rows["ml"]["cost"], found["total"]["gpu_seconds"]) == (
        None,
        None,
        None,
    )
    assert (rows["physics"]["gpu_seconds"], rows["physics"]["cost"]) == (0, rows["physics"]["cpu_seconds"])
    assert "partition batch" in found["unknown"]["gpus"]
