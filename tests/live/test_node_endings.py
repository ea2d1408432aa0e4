"""Each job's final record from `otel-slurm node` at its default interval, on real cgroups, v2 and v1."""

import re
import sys
import time
from types import SimpleNamespace

import pytest

from tests.support import guest as guests
from tests.support.agent import ROOT
from tests.support.daemons import wait_until
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.node_workload import MIB, agent_command
from tests.support.request_files import events_in, requests_in

pytestmark = pytest.mark.live

PORT = 9464  # on the guest's own network
LEAST_MEASURED = 30  # seconds of the GPU's use
SLACK = 4  # seconds: a sample at each end
# It has used 3 seconds of CPU time when the limit ends it.
SHORT = "(ulimit -t 3; while :; do :; done) & sleep 15; wait"
KILLED = "exec dd if=/dev/zero of=/dev/null bs=100M count=1"
HOLD_300_MIB = "dd if=/dev/zero bs=300M count=1 | (head -c 1 >/dev/null; sleep 10)"


def submit(guest, name, options, script):
    """The job notes its start, and does its work when a line is written to its pipe."""
    guest.run(f"mkfifo -m 666 /run/{name}; install -m 666 /dev/null /run/{name}.start")
    return guest.submit(options, f"date +%s >/run/{name}.start; read line </run/{name}; {script}")


def run_to_end(guest, name, job, seconds):
    """Returns the least and the most that it ran: by its own clock, and by Slurm's."""
    least = int(guest.run(f"echo >/run/{name}; echo $(($(date +%s) - $(cat /run/{name}.start)))")) + seconds
    time.sleep(seconds)
    wait_until(lambda: not guest.run(f"sleep 1; squeue -h -j {job}"), f"the end of job {job}", 300)
    minutes, seconds = re.search(r"RunTime=00:(..):(..)", guest.run(f"scontrol show job {job}")).groups()
    return least, 60 * int(minutes) + int(seconds)


def wait_for_gpu_samples(guest):
    """A starved guest can take most of a minute to open NVML."""

    def measured():
        guest.run("sleep 1")
        line = r"^slurm_node_job_gpu_measured_time_seconds_total\{.*\} (\S+)"
        return max(map(float, re.findall(line, guest.page_text(PORT) or "", re.MULTILINE)), default=0)

    wait_until(lambda: measured() >= LEAST_MEASURED, "the samples of the GPU", 400)


@pytest.fixture(scope="module", params=guests.cgroup_versions())
def ended(request):
    if reason := guests.why_unavailable():
        pytest.skip(reason)
    with guests.Guest(request.param) as guest:
        driver, folder = StandInDriver(guest.shared), guest.shared / "requests"
        driver.report(*(Gpu(uuid(minor), minor, percent=25, cycle=4, memory=MIB) for minor in range(4)))
        folder.mkdir()
        guest.run(f"PYTHONPATH={ROOT} {sys.executable} -m tests.support.request_files {folder} &")
        url = wait_until(lambda: guest.run(f"sleep 1; cat {folder}/url 2>/dev/null || true"), "the receiver")
        flags = ("--listen", f"127.0.0.1:{PORT}", "--otlp-endpoint", url, "--signals", "metrics,logs")
        flags += ("--timeout", 120)
        agent = guest.run(f"{agent_command('node', *flags, env=driver.env)} >$SHARED/log 2>&1 & echo $!")
        wait_until(lambda: guest.run("sleep 1") or guest.page_text(PORT), "the agent", 180)

        jobs = {
            "gpu": submit(guest, "gpu", "-A ml --gres=gpu:1", "true"),
            "killed": submit(guest, "killed", "-A bio --mem=50", KILLED),
            "memory": submit(guest, "memory", "-A chem --mem=400", HOLD_300_MIB),
            "short": submit(guest, "short", "-A physics", SHORT),
        }
        seconds = {}
        for name in reversed(jobs):  # a sample apart, so that the kill can be told from another job's
            if name == "gpu":
                wait_for_gpu_samples(guest)
            seconds[name] = run_to_end(guest, name, jobs[name], {"short": 15, "memory": 10}.get(name, 0))
            guest.run("sleep 5")
        guest.run(f"kill {agent}; while grep -qs '^State:.[^Z]' /proc/{agent}/status; do sleep 0.5; done")

        log = (guest.shared / "log").read_text()
        assert "Traceback" not in log
        events = events_in(requests_in(folder, "logs"))
        assert sorted(event["job_id"] for event in events) == sorted(jobs.values())
        by_id = {event["job_id"]: event for event in events}
        print(request.param, seconds, log, *events, sep="\n")
        return SimpleNamespace(
            cgroups=request.param,
            seconds=seconds,
            events={name: by_id[job] for name, job in jobs.items()},
            series={name: last_values(folder, job) for name, job in jobs.items()},
        )


def last_values(folder, job):
    """Of the last reading that has the job's CPU time, by the metric's name."""
    last = {}
    for request in requests_in(folder, "metrics"):
        values = {
            metric.name.removeprefix("slurm.node.job."): getattr(point, point.WhichOneof("value"))
            for metric in request.message.resource_metrics[0].scope_metrics[0].metrics
            for point in getattr(metric, metric.WhichOneof("data")).data_points
            if not point.flags
            and ("job_id", job) in [(a.key, a.value.string_value) for a in point.attributes]
        }
        last = values if "cpu.time" in values else last
    return last


def test_each_record_has_the_jobs_account_and_slurms_run_time(ended):
    accounts = {"gpu": "ml", "killed": "bio", "memory": "chem", "short": "physics"}
    for name, event in ended.events.items():
        assert (event["event"], event["node"], event["user"]) == ("slurm.node.job.ended", "n1", "daemon")
        assert (event["queue"], event["gpus"]) == (accounts[name], int(name == "gpu"))
        least, most = ended.seconds[name]
        assert least - SLACK <= event["run_seconds"] <= most + SLACK


def test_a_job_of_15_seconds_has_its_cpu_time(ended):
    # Starting its two slurmstepd counts too, which on a busy host takes seconds. So it does for the others.
    overhead = max(ended.series[name]["cpu.time"] for name in ("gpu", "killed"))
    assert 2.5 <= ended.series["short"]["cpu.time"] < 5 + 2 * overhead
    assert ended.events["short"]["cpu_used_seconds"] == round(ended.series["short"]["cpu.time"])


def test_memory_that_is_held_for_the_last_10_seconds_is_the_peak(ended):
    peak, series = ended.events["memory"]["memory_peak_bytes"], ended.series["memory"]
    assert 300 * MIB <= peak < 315 * MIB
    assert series["memory.peak"] >= series["memory.usage.peak"] == peak


def test_a_kill_that_ends_the_job_is_counted_or_unknown(ended):
    kills = {name: event.get("oom_kills") for name, event in ended.events.items()}
    assert kills == {name: series.get("oom_kills") for name, series in ended.series.items()}
    if ended.cgroups == "v2":
        assert kills == {"killed": 1, "short": 0, "memory": 0, "gpu": 0}
    else:
        assert kills.pop("killed") in (1, None)
        assert set(kills.values()) == {None}


def test_a_gpu_that_is_busy_a_quarter_of_the_time_reads_25_percent(ended):
    event, series = ended.events["gpu"], ended.series["gpu"]
    busy, measured = series["gpu.busy.time"], series["gpu.measured.time"]
    print("mean utilization:", busy / measured, "of", measured, "s")
    # Each of some fifteen bursts gets one sample or two, and on a busy machine it is chance which.
    assert busy / measured == pytest.approx(0.25, abs=0.1)
    assert event["gpu_busy_seconds"] == round(busy)
    assert LEAST_MEASURED <= measured <= event["run_seconds"] + SLACK
    assert event["gpu_memory_peak_bytes"] == MIB
