import json
import subprocess
import sys

from tests.support.agent import PROGRAM, cli, once
from tests.support.stand_in import StandIn, demo_jobs
from tests.support.workload import assert_workload_values

NO_SLURM = {"PATH": "/nowhere"}


def test_the_demo_needs_no_slurm():
    page = once("--demo", env=NO_SLURM)
    assert_workload_values(page)
    assert set(page.by("slurm_job_count", "cluster")) == {"demo"}


def test_the_table_shows_capacity_and_who_waits_and_why():
    rows = [line.split() for line in cli("once", "--demo", env=NO_SLURM).stdout.splitlines()]
    assert ["cpu", "47", "64", "153", "264"] in rows
    assert ["a100", "3", "1", "4"] in rows
    assert ["chem", "batch", "JobHeldUser", "1,000", "2,000", "0"] in [row[:6] for row in rows]
    assert ["account", "partition", "reason", "jobs", "CPUs", "GPUs", "oldest"] in rows
    assert ["batch", "-", "24", "118", "GiB"] in rows  # the largest job that fits


def test_json_has_the_otel_names_and_the_time_of_now():
    [cluster] = json.loads(cli("once", "--demo", "--format", "JSON").stdout)["clusters"]
    metrics = {metric["name"]: metric["points"] for metric in cluster["metrics"]}
    assert {"attributes": {"cluster": "demo", "state": "pending"}, "value": 1005} in metrics[
        "slurm.cluster.job.count"
    ]
    days_ahead = (metrics["slurm.reservation.start.time"][0]["value"] - cluster["time"]) / 86400
    assert 399 < days_ahead <= 400


def test_users_text_stays_text(tmp_path):
    slurm, account = StandIn(tmp_path), '[bold red]"\\x\x1b[2J'
    slurm.set_jobs([job | {"Account": account} for job in demo_jobs()])
    assert set(once(env=slurm.env).by("slurm_job_count", "queue")) == {account}
    table = cli("once", env=slurm.env | {"COLUMNS": 200}).stdout
    assert r'[bold red]"\x\x1b[2J' in table
    assert "\x1b" not in table
    in_a_pty = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    command = [*in_a_pty, *PROGRAM, "once", "--format", "prometheus"]
    on_a_terminal = subprocess.check_output(command, env=slurm.env, stdin=subprocess.DEVNULL)
    assert rb"\x1b[2J" in on_a_terminal
    assert b"\x1b" not in on_a_terminal


def test_a_failure_exits_1_and_does_not_look_like_an_empty_cluster(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("jobs", "echo 'Unable to contact slurm controller' >&2; exit 1")
    done = cli("once", env=slurm.env)
    assert done.returncode == 1
    assert "Jobs:  could not be read" in done.stdout
    assert "Unable to contact slurm controller" in done.stderr
    assert cli("inventory", env=slurm.env).stdout == ""
