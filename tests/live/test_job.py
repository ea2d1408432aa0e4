"""`otel-slurm job` on every job of the standard workload. The ids follow from the order of submission."""

import json

import pytest

from tests.live.ways import WAYS, environment
from tests.support.agent import cli
from tests.support.job_reports import ask, assert_workload_reports, only_job, text_of


@pytest.mark.parametrize("way", WAYS)
def test_every_job_of_the_workload(lab, way):
    assert_workload_reports(lambda job: ask(lab, way, job))


@pytest.mark.parametrize("way", WAYS)
def test_the_expected_start_is_slurms_own(lab, way):
    start = int(lab.run("env SLURM_TIME_FORMAT=%s squeue -h -j 16 -o %S"))
    assert only_job(ask(lab, way, 16))["waiting"]["expected_start"] == pytest.approx(start, abs=120)


def test_the_owner_sees_the_use_of_a_running_job_and_others_are_told_why_not(lab):
    [run] = only_job(ask(lab, "commands", 5, user="daemon"))["runs"]
    assert 0 < run["memory"] < 2**27
    assert run["cpu_time"] < 10  # it sleeps
    report = ask(lab, "commands", 5, user="lp")
    assert only_job(report)["runs"][0]["memory"] is None
    assert "use" in report["unknown"]


def test_a_job_that_takes_no_turn_costs_no_list_of_jobs(lab):
    before = lab.rpc_counts()
    for job in (2, 12, "13_7"):
        ask(lab, "commands", job)
        ask(lab, "rest", job)
    after = lab.rpc_counts()
    assert after["REQUEST_JOB_INFO"] == before["REQUEST_JOB_INFO"]
    assert after["REQUEST_JOB_INFO_SINGLE"] > before["REQUEST_JOB_INFO_SINGLE"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("job", ["999", "7_4", "13_1000", "5+1"])
def test_an_unknown_job_gets_one_line(lab, way, job):
    done = text_of(lab, way, job)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"otel-slurm: there is no job {job}, or Slurm hides it from you\n"


@pytest.mark.parametrize("way", WAYS)
def test_without_accounting_the_controller_tells_the_ending(lab_without_accounting, way):
    report = ask(lab_without_accounting, way, 2)
    [run] = only_job(report)["runs"]
    assert (run["state"], run["exit_code"], run["nodes"], run["cpu_time"]) == ("failed", 3, "cpu01", None)
    assert list(report["unknown"]) == ["accounting"]


@pytest.mark.parametrize("way", WAYS)
def test_inventory_has_reason_expected_start_and_exit_code(lab, way):
    done = cli("inventory", env=environment(lab, way))
    jobs = {job["id"]: job for job in json.loads(done.stdout)["jobs"]}
    reasons = {number: job["reason"] for number, job in jobs.items() if job["state"] == "pending"}
    assert reasons.items() >= {12: "Dependency", 13: "JobHeldUser", 14: "BeginTime"}.items()
    assert (jobs[5]["reason"], jobs[2]["reason"]) == (None, "NonZeroExitCode")
    assert [number for number, job in jobs.items() if job["expected_start"]] == [15, 16]
    assert [jobs[number]["exit_code"] for number in (1, 2, 5, 12)] == [0, 3, None, None]
    # A job that is cancelled before its script has begun gets no signal, as happens on a busy machine.
    signal = int(lab.run("scontrol show job 3").partition("ExitCode=")[2].split()[0].partition(":")[2])
    assert [jobs[number]["signal"] for number in (2, 3, 5)] == [None, signal or None, None]
