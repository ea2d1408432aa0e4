"""`otel-slurm report` on a cluster where jobs have ended in every way, against sacct, sacctmgr and `job`."""

import csv
import io
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.live.history_workload import history_site, run_mixed_workload
from tests.live.ways import WAYS, environment
from tests.support.accounting import add_rows, sql, wait_for_ends, wait_for_starts
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.reports import (
    amounts_by,
    configure_database,
    gpu_type_of,
    period,
    report,
    run_report,
    sacct_rows,
    sacct_usage,
)
from tests.support.slurm import Node, Slurm, release

HOSTILE = "=cmd|'/c x'!A1,\n<b>\x1b[31m"
DEPARTMENTS = {"physics": "science", "chem": "science", "ml": "computing"}
KEYS = {
    "account": lambda row: row["Account"],
    "user": lambda row: row["User"],
    "partition": lambda row: row["Partition"],
    "qos": lambda row: row["QOS"],
    "gpu_type": gpu_type_of,
    "department": lambda row: DEPARTMENTS[row["Account"]],
}


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    site = history_site(
        more_partitions=["side Nodes=h[1-2] PreemptMode=OFF TRESBillingWeights=CPU=1,GRES/gpu=10"],
        AccountingStorageTRES="gres/gpu,gres/gpu:a100,gres/gpu:h100",
        JobAcctGatherFrequency=1,
    )
    site.nodes += [Node("h1", cpus=8, gres="gpu:h100:2"), Node("h2", cpus=8)]
    site.accounts = {"science,ml": "", "physics,chem": "parent=science"}
    site.qos = {"high": ""}
    with Slurm(site) as slurm:
        slurm.began = int(time.time()) - 1
        run_mixed_workload(slurm)
        _run_further_jobs(slurm)
        slurm.ended = int(time.time())
        slurm.config = slurm.folder / "report.toml"
        slurm.config.write_text('[account_attributes.department]\nscience = "science"\n"*l" = "computing"\n')
        yield slurm


def _run_further_jobs(slurm):
    """Resizes, an allocation with steps, other users, a queue, and jobs that go on."""
    slurm.resized = slurm.start("-p side -A physics -N2 -n2 -c 2", "bin")
    slurm.running = slurm.start("-p side -A ml -q high -w h1 -c 2 --gres=gpu:h100:2", "games")
    slurm.suspended = slurm.start("-A chem -w n1 -c 3", "man")
    slurm.hostile = slurm.submit(["-A", "chem", "-w", "n1", "-J", HOSTILE], "man", "sleep 1")
    in_its_way = slurm.start("-p urgent -A physics -c 4")
    slurm.queued = slurm.submit("-p urgent -A physics -c 4", "bin", "sleep 1")
    time.sleep(2)
    wait_for_starts(slurm, slurm.resized, slurm.running, slurm.suspended)
    slurm.run(f"scontrol update jobid={slurm.resized} numnodes=1", check=False)
    slurm.run(f"scontrol suspend {slurm.running}")
    slurm.suspended_from = int(time.time())
    slurm.run(f"scontrol suspend {slurm.suspended}")
    spin = "perl -e 'vec($m, 50 * 2**20, 8) = 1; 1 until (times)[0] > 0.5; sleep 2'"
    busy = f"srun -N1 -n1 {spin}; srun -N1 -n1 -r1 {spin}"
    slurm.run(["salloc", "-A", "chem", "-N2", "-n2", "-w", "n[1-2]", "-J", "shell", "sh", "-c", busy], "bin")
    slurm.run(f"scontrol resume {slurm.running}")
    slurm.run(f"scancel {slurm.resized} {in_its_way}")
    waiting = slurm.submit("-p side -A ml --gres=gpu:h100:1 --array=1-5", "games")  # these wait for good
    slurm.wait_for(slurm.resized, "CANCELLED")
    shell = slurm.run("squeue -h -t all -n shell -o %i")
    wait_for_ends(slurm, slurm.hostile, shell, in_its_way, slurm.queued)
    eligible = f"env SLURM_TIME_FORMAT=%s sacct -nPX -j {waiting} -o Eligible"
    wait_until(lambda: slurm.run(eligible).isdigit(), "the record of the waiting array")
    time.sleep(1)  # a period is without its last second


def _moments(slurm):
    """Times that cut through runs, and through a suspension."""
    suspensions = sql(slurm, "select time_start + 1 from lab_suspend_table where time_end > time_start + 1")
    return sorted(
        {slurm.began, *map(int, suspensions.split()), slurm.began + 4, slurm.ended - 9, slurm.ended}
    )


@pytest.mark.parametrize("way", WAYS)
def test_usage_equals_sacct_in_periods_that_cut_through_runs(cluster, way):
    states = {row["State"].split()[0] for row in sacct_rows(cluster, cluster.began, cluster.ended)}
    assert {"RESIZING", "REQUEUED", "NODE_FAIL", "PREEMPTED", "RUNNING", "SUSPENDED"} <= states
    moments = _moments(cluster)
    assert len(moments) >= 5
    for start, end in [(moments[0], moments[-1]), *pairwise(moments)]:
        by_all = ("--config", cluster.config, "--by", ",".join(KEYS))
        found = report(cluster, way, "usage", *period(start, end), *by_all)
        if "suspensions" in found["unknown"]:
            assert way == "rest" and release() < (23, 11)
            continue
        expected = sacct_usage(cluster, start, end, lambda row: tuple(of(row) for of in KEYS.values()))
        # The job that is still suspended is the only one of its user and account that goes on.
        if end > cluster.suspended_from:
            still = ("chem", "man", "batch", "normal", "none", "science")
            assert {**amounts_by(found, *KEYS), still: None} == {**expected, still: None}
        else:
            assert amounts_by(found, *KEYS) == expected


@pytest.mark.parametrize("key", KEYS)
def test_usage_equals_sacct_under_each_key(cluster, key):
    start, end = cluster.began + 3, cluster.suspended_from - 1
    found = report(cluster, "commands", "usage", *period(start, end), "--config", cluster.config, "--by", key)
    assert amounts_by(found, key) == sacct_usage(cluster, start, end, lambda row: (KEYS[key](row),))
    ran = [row for row in sacct_rows(cluster, start, cluster.ended) if row["Start"] < end]
    assert found["total"]["runs"] == sum(row["Start"] >= start or (row["End"] or end) > start for row in ran)
    is_dated_back = any(row["Start"] < row["Submit"] for row in ran)  # as 22.05 does after a resize
    assert list(found["unknown"]) == ["resized_jobs"] * is_dated_back


@pytest.mark.parametrize("way", WAYS)
def test_a_job_that_is_still_suspended_counts_until_it_was(cluster, way):
    (row,) = sacct_rows(cluster, cluster.began, cluster.ended, f"-j {cluster.suspended}")
    found = report(cluster, way, "usage", *period(cluster.began, cluster.ended), "--by", "job")
    assert amounts_by(found, "job")[cluster.suspended,]["cpu_seconds"] == 3 * row["ElapsedRaw"] > 0


@pytest.mark.parametrize("way", WAYS)
def test_filters(cluster, way):
    def ids(*filters):
        return {row["id"] for row in report(cluster, way, "jobs", *filters)["rows"] if row["start"]}

    def in_sacct(options):
        return {row["JobID"] for row in sacct_rows(cluster, cluster.began, cluster.ended, options)}

    assert ids("--branch", "Science") == ids("--account", "ph*,chem") == in_sacct("-A physics,chem")
    assert ids("--user", "bin", "--partition", "side,urgent") == {cluster.resized, cluster.queued}
    assert ids("--qos", "high") == {cluster.running}
    assert ids("--state", "node_fail,preempted") == in_sacct("--state=NF,PR")
    assert ids("--name", HOSTILE) == {cluster.hostile}
    on_n2 = report(cluster, way, "jobs", "--node", "n2")["rows"]
    assert {row["id"] for row in on_n2} == in_sacct("--nodelist=n2")
    assert {row["state"] for row in on_n2 if row["nodes"] == "n[1-2]"} == {"node_fail", "completed"}
    assert ids("--node", "h[2-9]") == {cluster.resized}


@pytest.mark.parametrize("way", WAYS)
def test_efficiency_and_jobs_agree_with_job_for_each_run(cluster, way):
    listed = [row for row in report(cluster, way, "jobs")["rows"] if row["start"] and row["end"]]
    summed = {row["job"]: row for row in report(cluster, way, "efficiency", "--by", "job")["rows"]}
    assert summed.keys() == {row["id"] for row in listed}
    env = environment(cluster, way)
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda job_id: cli("job", job_id, "--format", "json", env=env), summed))
    for (job_id, row), answer in zip(summed.items(), answers, strict=True):
        (job,) = json.loads(answer.stdout)["jobs"]
        runs = [run for run in job["runs"] if run["end"]]
        assert [
            (one["start"], one["elapsed_seconds"], one["cpu_used_seconds"], one["peak_memory_bytes"])
            for one in listed
            if one["id"] == job_id
        ] == [(run["start"], run["elapsed"], run["cpu_time"], run["peak_memory"]) for run in runs]
        assert row["cpu_seconds"] == sum(run["elapsed"] * run["resources"]["cpu"] for run in runs)
        assert (row["cpu_used_seconds"] or 0) == pytest.approx(sum(run["cpu_time"] or 0 for run in runs))
        assert (row["peak_memory_bytes"] or 0) == max(run["peak_memory"] or 0 for run in runs)
        assert not row["worst_job"] or row["advice"] in [run["advice"] for run in runs]
    (shell,) = (row for row in listed if row["name"] == "shell")
    assert shell["cpu_used_seconds"] >= 1 and shell["peak_memory_bytes"] > 50 * 2**20


@pytest.mark.parametrize("way", WAYS)
def test_waits_agree_with_sacct(cluster, way):
    rows = sacct_rows(cluster, cluster.began, cluster.ended)
    resumed_at = {(row["JobIDRaw"], row["End"]) for row in rows if row["State"] == "RESIZING"}
    starts = [row for row in rows if (row["JobIDRaw"], row["Submit"]) not in resumed_at]
    assert len(starts) == len(rows) - 1
    found = report(cluster, way, "waits", *period(cluster.began, cluster.ended))
    for row in [*found["rows"], found["total"]]:
        waits = sorted(
            r["Start"] - r["Eligible"] for r in starts if row.get("partition") in (r["Partition"], None)
        )
        assert (row["jobs"], row["median_seconds"]) == (len(waits), statistics.median(waits))
        assert row["longest_seconds"] == waits[-1]
        assert row["p90_seconds"] == next(w for n, w in enumerate(waits, 1) if n >= 0.9 * len(waits))
    assert found["total"]["longest_seconds"] >= 2
    assert {row["partition"]: row["waiting_jobs"] for row in found["rows"] if row["waiting_jobs"]} == {
        "side": 5
    }

    # A job that has started since was still waiting at the end of an earlier period.
    (queued,) = (row for row in rows if row["JobIDRaw"] == cluster.queued)
    earlier = report(cluster, way, "waits", *period(cluster.began, queued["Start"]), "--user", "bin")["total"]
    assert (earlier["waiting_jobs"], earlier["longest_waiting_seconds"]) == (
        1,
        queued["Start"] - queued["Eligible"],
    )


def test_nodes_agree_with_sacctmgr(cluster):
    for change in ("state=drain reason=fan", "state=down reason='fan | ticket 7'", "state=resume"):
        cluster.run(f"scontrol update nodename=small {change}")
        time.sleep(2)
    command = "env SLURM_TIME_FORMAT=%s sacctmgr -nP show event event=node format=NodeName,TimeStart,TimeEnd"
    wait_until(
        lambda: (rows := cluster.run(command)).count("small") == 2 and "Unknown" not in rows, "its end"
    )
    events = [
        (node, int(start), int(end))
        for node, start, end in (e.split("|") for e in cluster.run(command).split())
    ]
    # Availability is of the time since the cluster's first event, which may be just after `began`.
    registered = cluster.run(
        "env SLURM_TIME_FORMAT=%s sacctmgr -nP show event event=cluster format=TimeStart"
    )
    start = max(cluster.began, min(map(int, registered.split())))
    end = max(end for *_, end in events) - 1  # that cuts the last one
    found = report(cluster, "commands", "nodes", *period(start, end))
    rows = {row["node"]: row for row in found["rows"]}
    for node, row in rows.items():
        seconds = sum(min(end, last) - first for name, first, last in events if name == node)
        assert (row["outages"], row["outage_seconds"]) == (1, seconds)
        assert row["availability"] == pytest.approx(1 - seconds / (end - start), abs=1e-6)
    assert {node: row["last_reason"] for node, row in rows.items()} == {
        "n2": "power supply",
        "small": "fan | ticket 7",
    }
    killed = sacct_rows(cluster, start, end, "--state=NF")
    assert (rows["n2"]["runs_killed"], rows["small"]["runs_killed"], len(killed)) == (2, 0, 2)
    assert rows["n2"]["lost_cpu_seconds"] == sum(int(r["AllocTRES"]["cpu"]) * r["ElapsedRaw"] for r in killed)
    assert found["total"]["availability"] == pytest.approx(
        1 - found["total"]["outage_seconds"] / (5 * (end - start)), abs=1e-6
    )
    assert [row["node"] for row in report(cluster, "commands", "nodes", "--partition", "urgent")["rows"]] == [
        "small"
    ]


def test_availability_is_of_the_time_in_which_the_cluster_existed(cluster):
    (row,) = report(cluster, "commands", "nodes", "--node", "small", "--last", "30d")["rows"]
    assert row["availability"] < 1 - row["outage_seconds"] / (time.time() - cluster.began + 300)


def test_by_rest_there_are_no_node_events_and_no_idle_reserved_time(cluster):
    done = run_report(cluster, "rest", "nodes")
    assert (done.returncode, done.stdout) == (1, "")
    assert "slurmrestd has no node events" in done.stderr
    usage, overview = report(cluster, "rest", "usage"), report(cluster, "rest")
    assert usage["total"]["idle_reserved_cpu_seconds"] is None and "idle_reserved" in usage["unknown"]
    assert "nodes" not in overview and {"nodes", "capacity"} <= overview["unknown"].keys()


@pytest.mark.parametrize("way", WAYS)
def test_a_jobs_name_stays_text(cluster, way):
    def output(form):
        return run_report(cluster, way, "jobs", "--user", "man", "--format", form).stdout

    assert HOSTILE in [row["name"] for row in json.loads(output("json"))["rows"]]
    names = [row["name"] for row in csv.DictReader(io.StringIO(output("csv")))]
    assert "'=cmd|'/c x'!A1,\\n<b>\\x1b[31m" in names
    assert "\x1b" not in output("table") and "\\x1b[31m" in output("table")
    assert "&lt;b&gt;\\x1b[31m" in output("html")


@pytest.mark.parametrize("way", WAYS)
def test_a_runaway_job_is_left_out_and_named(cluster, way):
    span = period(cluster.began - 600, cluster.suspended_from)
    before = report(cluster, way, "usage", *span)
    times = dict.fromkeys(("time_submit", "time_eligible", "time_start"), cluster.began - 3600)
    add_rows(cluster, 1, first_id=5000, account="'ml'", state=1, tres_alloc="'1=60,4=1'", **times)
    try:
        found = report(cluster, way, "usage", *span)
    finally:
        sql(cluster, "delete from lab_job_table where id_job > 5000")
    assert "5001" in found["unknown"]["runaway_jobs"]
    left_out = 60 * (cluster.suspended_from - cluster.began + 600) / 3600
    assert f"{left_out:.1f} CPU-hours" in found["unknown"]["runaway_jobs"]
    assert found["rows"] == before["rows"]


def test_an_ordinary_user_is_told_of_private_data_and_keeps_to_the_query_range(cluster):
    span = period(cluster.began - 3 * 3600, cluster.suspended_from)
    whole = amounts_by(report(cluster, "commands", "usage", *span, "--by", "user"), "user")
    for way in WAYS:
        assert "private_data" not in report(cluster, way, "usage", *span, user="bin")["unknown"]
    configure_database(cluster, "PrivateData=jobs,events", "MaxQueryTimeRange=00:30:00")
    try:
        assert "Too wide" in cluster.run("sh -c 'sacct -S now-2hours -E now 2>&1'", "bin", check=False)
        for way in WAYS:
            found = report(cluster, way, "usage", *span, "--by", "user", user="bin")
            assert amounts_by(found, "user") == {("bin",): whole["bin",]}
            assert "only your own jobs" in found["unknown"]["private_data"]
            assert "private_data" not in report(cluster, way, "usage", *span)["unknown"]
        done = run_report(cluster, "commands", "nodes", user="bin")
        assert (done.returncode, "only to operators" in done.stderr) == (1, True)
    finally:
        configure_database(cluster)


def test_it_needs_accounting_and_not_the_controller(cluster):
    span = period(cluster.began, cluster.suspended_from)
    before = report(cluster, "commands", "usage", *span)
    cluster.daemons["slurmctld"].terminate()
    found = report(cluster, "commands", "usage", *span, "--timeout", 10)
    assert found["rows"] == before["rows"]
    assert "could not be asked" in found["unknown"]["runaway_jobs"]
    cluster.start_controller()

    cluster.daemons["slurmdbd"].terminate()
    for way in WAYS:
        done = run_report(cluster, way, "usage", "--timeout", 10)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert "accounting" in done.stderr
