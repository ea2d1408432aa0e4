"""Jobs that end: their final values and their event, in a made-up tree."""

import os
import time

import pytest

from otel_slurm.events.declarations import NODE_JOB_ENDED
from otel_slurm.events.records import unpack
from tests.support.gpus import DRIVER_NOT_LOADED, Gpu, uuid
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import CapturedTree
from tests.support.receiver import Receiver
from tests.support.request_files import events_in

CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
KILLS = "slurm_node_job_oom_kills_total"
PEAK = "slurm_node_job_memory_usage_peak_bytes"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        yield server


def with_events(receiver, more=""):
    return f'{more}\n[[destinations]]\nendpoint = "{receiver.url}"\nsignals = ["logs"]'


def read_events(reader):
    monitor = reader.monitor
    reading = monitor.evaluate(monitor.read())
    batches = monitor.events.take_batches()
    monitor.save(reading)
    return [event for batch in batches for event in unpack(batch).events]


def use_memory(tree, job, amount):
    tree.write(job, "memory.current", f"{amount + 50}\n")
    tree.write(job, "memory.stat", "inactive_file 50\nactive_file 0\n")


def count_kills(tree, in_scope, in_jobs=None):
    (tree.scope / "memory.events").write_text(f"oom_kill {in_scope}\n")
    for job, kills in (in_jobs or {}).items():
        tree.write(job, "memory.events", f"oom_kill {kills}\n")


def test_a_job_that_ended_has_one_more_reading_and_holds_nothing(tree, open_reader):
    tree.add_job(1)
    tree.write(1, "cpu.stat", "usage_usec 7000000\n")
    reader = open_reader(tree)
    for amount in (300, 46):
        use_memory(tree, 1, amount)
        reader.read()
    tree.remove_job(1)
    page = reader.read()
    assert (page.total(CPU_TIME), page.total(PEAK)) == (7, 300)
    assert page.total("slurm_node_queue_held", resource_type="cpu") == 0
    assert not reader.read().names & {CPU_TIME, PEAK}


@pytest.mark.parametrize(
    "ending, in_scope, in_job_3, final",
    [
        ([1, 2], 5, 0, {"1": 0, "2": 2, "3": 0}),
        ([1], 6, 0, {"1": 1, "2": 2, "3": 0}),
        ([2], 6, 0, {"1": 0, "2": 3, "3": 0}),
        ([1], 6, 1, {"1": 0, "2": 2, "3": 1}),  # a job that goes on explains it
        ([1], 7, 1, {"1": 1, "2": 2, "3": 1}),
        ([1, 2], 6, 0, {"3": 0}),  # either may have been killed
        ([1, 4], 6, 0, {"2": 2, "3": 0}),  # job 4 came and went unseen
    ],
)
def test_a_kill_that_ends_a_job_counts_if_no_other_can_have_had_it(
    tree, open_reader, ending, in_scope, in_job_3, final
):
    for job in (1, 2, 3):
        tree.add_job(job)
    count_kills(tree, 5, {2: 2})
    reader = open_reader(tree)
    reader.read()
    if 4 in ending:
        tree.add_job(4)
    count_kills(tree, in_scope, {3: in_job_3})
    for job in ending:
        tree.remove_job(job)
    assert reader.read().by(KILLS, "job_id") == final


def test_a_kill_counts_also_while_the_empty_cgroup_is_still_there(tree, open_reader):
    tree.add_job(1)
    count_kills(tree, 0)
    reader = open_reader(tree)
    reader.read()
    count_kills(tree, 1, {1: 1})
    tree.write(1, "cgroup.events", "populated 0\nfrozen 0\n")
    assert reader.read().total(KILLS) == 1


def test_without_a_count_that_outlives_the_job_no_kill_is_not_0(tree, open_reader):
    for job in (1, 2):
        tree.add_job(job)
    tree.write(2, "memory.events", "oom_kill 1\n")
    reader = open_reader(tree)
    reader.read()
    for job in (1, 2):
        tree.remove_job(job)
    assert reader.read().by(KILLS, "job_id") == {"2": 1}


def test_the_event_has_the_runs_figures_once(tree, driver, open_reader, receiver):
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf("AutoDetect=nvml", gres="gpu:a100:2")
    tree.configure(with_events(receiver))
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1))
    reader = open_reader(tree)
    assert read_events(reader) == []
    tree.add_job(1, "ml", SLURM_JOB_GPUS="0,1")
    tree.write(1, "cpu.stat", "usage_usec 7400000\n")
    count_kills(tree, 0)
    for memory, joules in ((900, 100), (200, 130)):
        use_memory(tree, 1, memory // 3)
        driver.report(Gpu(uuid(0), 0, memory=memory, joules=joules), Gpu(uuid(1), 1, memory=5, joules=joules))
        assert read_events(reader) == []
    count_kills(tree, 1)
    tree.remove_job(1)

    [event] = read_events(reader)
    assert event.attributes.keys() == {*NODE_JOB_ENDED.attributes, "cluster"}
    assert event.attributes.pop("run_seconds") < 60
    assert event.attributes == {
        "cluster": "guest",
        "node": "n1",
        "job_id": "1",
        "user": "daemon",
        "queue": "ml",
        "pool": "batch",
        "priority_class": "normal",
        "cpu_used_seconds": 7,
        "memory_peak_bytes": 300,
        "oom_kills": 1,
        "gpus": 2,
        "gpu_busy_seconds": 0,
        "gpu_memory_peak_bytes": 900,
        "gpu_energy_joules": 60,
    }
    assert (event.name, event.severity) == ("slurm.node.job.ended", "WARN")
    assert read_events(reader) == []


def test_a_run_that_the_agent_saw_only_the_end_of_has_no_peak(tree, open_reader, receiver):
    pid = tree.add_job(1)
    (tree.scope / "job_1/step_batch/slurm").mkdir(exist_ok=True)
    tree.write(1, "step_batch/slurm/cgroup.procs", f"{pid}\n")
    ticks = os.sysconf("SC_CLK_TCK") * int(time.clock_gettime(time.CLOCK_BOOTTIME) - 3600)
    (tree.proc / f"{pid}/stat").write_text(f"{pid} (slurm) stepd) S {'0 ' * 18}{ticks} 0\n")
    tree.configure(with_events(receiver))
    reader = open_reader(tree)
    read_events(reader)
    tree.remove_job(1)
    [event] = read_events(reader)
    assert event.attributes["run_seconds"] == pytest.approx(3600, abs=30)
    assert "cpu_used_seconds" in event.attributes and "memory_peak_bytes" not in event.attributes


@pytest.mark.parametrize(
    "settings, expected",
    [
        ("", {"1": ("daemon", "ml"), "2": ("daemon", "secret"), "3": ("daemon", None)}),
        ('exclude_queues = ["secret"]', {"1": ("daemon", "ml")}),
        ("[events]\nusers = false", {"1": (None, "ml"), "2": (None, "secret"), "3": (None, None)}),
        ('queue = "user"\n[events]\nusers = false', dict.fromkeys("123", (None, None))),
    ],
)
def test_events_honour_the_exclusions_and_the_setting_users(tree, open_reader, receiver, settings, expected):
    tree.add_job(1, "ml")
    tree.add_job(2, "secret")
    (tree.proc / f"{tree.add_job(3, 'secret')}/environ").write_text("")
    tree.configure(with_events(receiver, settings))
    reader = open_reader(tree)
    read_events(reader)
    for job in (1, 2, 3):
        tree.remove_job(job)
    found = [event.attributes for event in read_events(reader)]
    assert {each["job_id"]: (each.get("user"), each.get("queue")) for each in found} == expected


def test_an_ending_outlasts_a_reload_and_is_sent_at_a_clean_stop(tmp_path, tree):
    for job in (1, 2, 3):
        tree.add_job(job)
    with Receiver() as receiver:
        tree.configure(with_events(receiver, "interval = 3600"))
        with RunningNodeAgent(tmp_path, "--config", tree.config_file) as agent:
            agent.page(lambda page: len(page.select(CPU_TIME)) == 3)
            tree.remove_job(1)
            tree.configure(with_events(receiver, 'interval = 3600\nexclude_pools = ["other"]'))
            agent.reload()
            agent.wait_until(lambda: receiver.requests, "the first event")
            tree.remove_job(2)
            assert agent.terminate() == 0
        assert [event["job_id"] for event in events_in(receiver.requests)] == ["1", "2"]
        assert b"otel-slurm-node" in receiver.requests[0].body


def test_the_event_has_the_gpus_figures_though_nvml_fails_afterwards(tree, driver, open_reader, receiver):
    tree.write_slurm_conf("Name=gpu File=/dev/nvidia0", gres="gpu:1")
    tree.configure(with_events(receiver))
    driver.report(Gpu(uuid(0), memory=900))
    tree.add_job(1, SLURM_JOB_GPUS=0)
    reader = open_reader(tree)
    read_events(reader)
    tree.remove_job(1)
    driver.fail(DRIVER_NOT_LOADED)
    [event] = read_events(reader)
    assert event.attributes["gpu_memory_peak_bytes"] == 900


@pytest.mark.parametrize("order", [("cpuacct", "memory", "freezer"), ("memory", "cpuacct", "freezer")])
def test_a_v1_job_is_one_run_while_its_controllers_come_and_go(tmp_path, open_reader, receiver, order):
    tree = CapturedTree(tmp_path / "node", "22.05-v1")
    tree.configure(with_events(receiver), node="gpus = false")
    job = tree.jobs.holder
    folders = {name: next(tree.cgroup.glob(f"{name}/slurm*/uid_*/job_{job}")) for name in order}
    cpu_seconds = int((folders["cpuacct"] / "cpuacct.usage").read_text()) / 1e9
    reader, events = open_reader(tree), []
    for name, folder in folders.items():
        folder.rename(tmp_path / name)
    for name in reversed(order):
        (tmp_path / name).rename(folders[name])
        events += read_events(reader)
    for name in order:
        folders[name].rename(tmp_path / name)
        events += read_events(reader)
    [event] = events
    assert (event.attributes["job_id"], event.attributes["queue"]) == (job, "chem")
    assert event.attributes["cpu_used_seconds"] == round(cpu_seconds)
    assert event.attributes["memory_peak_bytes"] > 100 * 2**20
