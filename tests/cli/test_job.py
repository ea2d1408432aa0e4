"""`otel-slurm job` on recordings, and on commands that fail."""

import re
import time

import pytest

from tests.support.agent import RECORDINGS, cli, once
from tests.support.job_reports import assert_workload_reports, only_job, report_of
from tests.support.stand_in import StandIn, demo_jobs
from tests.support.workload import assert_workload_values

FIRST_DEMO = RECORDINGS / "demos/first.zip"
NO_SLURM = {"PATH": "/nowhere"}


def report(job, *source, env=NO_SLURM):
    return report_of(cli("job", job, "--format", "json", *source, env=env))


def test_every_job_of_the_demo():
    assert_workload_reports(lambda job: report(job, "--demo"))


def test_the_demo_in_words():
    waiting, ended = (cli("job", job, "--demo").stdout for job in (17, 2))
    assert "Jobs with a higher priority go first in partition gpu." in waiting
    assert "user man, account physics, partition gpu, QOS normal" in waiting
    assert "1 job for the nodes of partition gpu" in waiting
    assert "failed on cpu01, with exit code 3" in ended


def test_the_times_of_a_recording_are_moved_to_now():
    assert only_job(report(5, "--demo"))["submit"] == pytest.approx(time.time(), abs=600)


def test_the_first_demo_still_replays():
    assert_workload_values(once("--replay", FIRST_DEMO, env=NO_SLURM))


def test_an_old_recording_gives_what_it_holds_and_says_what_it_lacks():
    failed = only_job(report(2, "--replay", FIRST_DEMO))
    [run] = failed["runs"]
    assert (failed["name"], run["state"], run["nodes"], run["exit_code"]) == (None, "failed", "cpu01", None)
    assert run["cpu_time"] > 0
    blocked = report(16, "--replay", FIRST_DEMO)
    waiting = only_job(blocked)["waiting"]
    assert (waiting["room"][0]["most_idle"]["gpu:a100"], waiting["ahead"][0]["jobs"]) == (1, None)
    assert list(blocked["unknown"]) == ["queue"]
    assert list(report(12, "--replay", FIRST_DEMO)["unknown"]) == ["dependencies"]


@pytest.mark.parametrize("recording", sorted(RECORDINGS.glob("*.zip")), ids=lambda path: path.stem)
def test_every_release(recording):
    waiting = only_job(report(16, "--replay", recording))["waiting"]
    assert waiting["cause"] == "capacity"
    assert (waiting["room"][0]["needed_per_node"]["gpu:a100"], waiting["room"][0]["nodes_with_room"]) == (
        2,
        0,
    )


@pytest.mark.parametrize("job", ["", "0", "abc", "1,2", "1_", "1_[1-2]", "1.0", "1_2+3", "9" * 10, "\x1b[2J"])
def test_a_malformed_id(job):
    done = cli("job", job, "--demo")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith("is not a job id, such as 123, 123_4 or 123+1\n")
    assert "\x1b" not in done.stderr


def test_the_help_has_only_the_flags_that_job_uses():
    flags = set(re.findall(r"^  (--[a-z-]+)", cli("job", "--help").stdout, re.MULTILINE)) - {"--help"}
    used = "--format --config --demo --replay --rest-url --cluster --timeout --log-level --prometheus-url"
    assert flags == set(used.split())
    assert cli("job", 2, "--demo", "--interval", 30).returncode == 0  # the others are still taken


def test_an_unreadable_row_is_not_taken_for_an_unknown_job(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.set_jobs([job | {"TimeLimit": "soon"} if job["JobID"] == "16" else job for job in demo_jobs()])
    done = cli("job", 16, env=slurm.env)
    assert (done.returncode, "cannot look up job 16" in done.stderr, "'soon'" in done.stderr) == (
        1,
        True,
        True,
    )


def test_a_query_that_hangs_costs_only_its_part(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("nodes", "exec sleep 600")
    found = report(16, "--timeout", 5, env=slurm.env)
    assert "no answer within the timeout of 5 s" in found["unknown"]["nodes"]
    waiting = only_job(found)["waiting"]
    assert (waiting["reason"], waiting["room"]) == ("Resources", [])


def test_a_failure_is_not_taken_for_an_unknown_job(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("jobs", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    done = cli("job", 16, env=slurm.env)
    assert done.returncode == 1
    assert done.stderr.startswith("otel-slurm: cannot look up job 16: squeue failed")
