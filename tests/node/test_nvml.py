"""How long NVML is open, and what its faults cost: NVIDIA's real binding, on the stand-in library."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from otel_slurm.node import nvml_worker
from otel_slurm.node.nvml import Nvml
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.gpus import DRIVER_NOT_LOADED, GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, Gpu, uuid

COUNT = "slurm_node_gpu_count"
UTILIZATION = "slurm_node_job_gpu_utilization_ratio"
BUSY, MEASURED = (f"slurm_node_job_gpu_{name}_time_seconds_total" for name in ("busy", "measured"))
UP, INCOMPLETE = "slurm_agent_source_up", "slurm_agent_source_incomplete"


@pytest.fixture
def tree(tree):
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf("Name=gpu Type=a100 File=/dev/nvidia[0-1]", gres="gpu:a100:2")
    return tree


def with_nvml_loaded(driver):
    """The pids of all processes that have this test's library."""
    found, folder = [], f"{driver.env['LD_LIBRARY_PATH']}/".encode()
    for process in Path("/proc").iterdir():
        try:
            if process.name.isdecimal() and folder in (process / "maps").read_bytes():
                found.append(int(process.name))
        except OSError:  # it has just ended
            continue
    return found


def descriptors(pid="self"):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def test_nvml_is_open_only_while_a_job_holds_a_gpu(tree, driver, open_reader):
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1))
    reader = open_reader(tree)
    tree.add_job(1)
    assert reader.read().by(COUNT, "state") == {"busy": 0, "idle": 2, "unknown": 0}
    assert with_nvml_loaded(driver) == []
    tree.add_job(2, SLURM_JOB_GPUS=0)
    reader.read()
    [pid] = with_nvml_loaded(driver)
    reader.read()
    assert with_nvml_loaded(driver) == [pid] != [os.getpid()]
    tree.remove_job(2)
    reader.read()
    wait_until(lambda: not with_nvml_loaded(driver), "NVML to be shut")


def test_the_nodes_count_has_the_gpus_of_slurm_whoever_holds_them(tree, driver, open_reader):
    display_card = Gpu(uuid(2), 2, percent=30)
    driver.report(Gpu(uuid(0), 0, percent=1), Gpu(uuid(1), 1, error=NOT_SUPPORTED), display_card)
    page = open_reader(tree).read()
    assert page.by(COUNT, "state", node="n1") == {"busy": 1, "idle": 0, "unknown": 1}
    assert page.total(INCOMPLETE) is None


def test_a_gpu_that_pauses_is_busy_and_has_its_mean(tree, driver, open_reader):
    driver.report(Gpu(uuid(0), 0, percent=25, cycle=1), Gpu(uuid(1), 1))
    tree.add_job(1, SLURM_JOB_GPUS="0,1")
    reader = open_reader(tree)
    pages = [reader.read()]
    assert pages[0].by(MEASURED, "gpu_uuid") == {uuid(0): 0, uuid(1): 0}

    def has_worked_and_paused():
        time.sleep(3)  # for several samples
        pages.append(reader.read())
        return 0 < pages[-1].total(UTILIZATION, gpu_uuid=uuid(0)) < 1

    wait_until(has_worked_and_paused, "samples of both parts of the cycle")
    before, page = pages[-2:]
    busy, measured = (
        page.total(name, gpu_uuid=uuid(0)) - before.total(name, gpu_uuid=uuid(0)) for name in (BUSY, MEASURED)
    )
    assert page.by(UTILIZATION, "gpu_uuid") == {
        uuid(0): pytest.approx(busy / measured, abs=0.002),
        uuid(1): 0,
    }
    assert page.by(COUNT, "state") == {"busy": 1, "idle": 1, "unknown": 0}


@pytest.mark.parametrize("phase", [0, 0.2, 0.4, 0.6, 0.8])
def test_the_samples_do_not_keep_step_with_a_job_that_works_a_quarter_of_each_second(monkeypatch, phase):
    """On a made-up clock, since a busy machine would move the samples."""
    clock, questions, replies = SimpleNamespace(now=phase), [phase, phase + 15], []

    def select(readers, writers, errors, seconds):
        if questions and clock.now + seconds < questions[0]:
            clock.now += seconds
            return [], [], []
        clock.now = questions[0] if questions else clock.now
        return readers, [], []

    def read(*_):
        return b"?" if questions and questions.pop(0) is not None else b""

    monkeypatch.setattr(nvml_worker, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(nvml_worker, "select", SimpleNamespace(select=select))
    monkeypatch.setattr(nvml_worker, "os", SimpleNamespace(read=read))
    binding = mock.MagicMock()
    binding.nvmlDeviceGetCount.return_value = 1
    binding.nvmlDeviceGetUtilizationRates = lambda _: SimpleNamespace(gpu=100 * (clock.now % 1 < 0.25))
    nvml_worker._serve(binding, replies.append)
    (_, since), (busy, until) = (reply["gpus"][0]["busy"] for reply in replies)
    assert busy / (until - since) == pytest.approx(0.25, abs=0.12)


@pytest.mark.parametrize("error", [NO_PERMISSION, GPU_IS_LOST])
def test_an_error_that_is_not_routine_is_flagged(tree, driver, open_reader, error):
    driver.report(Gpu(uuid(0), 0, error=error), Gpu(uuid(1), 1, percent=50))
    tree.add_job(1, SLURM_JOB_GPUS="0,1")
    page = open_reader(tree).read()
    assert page.by(INCOMPLETE, "reason") == {"gpu_error": 1}
    assert page.by(UTILIZATION, "gpu_uuid") == {uuid(1): 0.5}


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_driver_that_fails_while_it_is_open_is_opened_anew(tree, driver, open_reader, fault):
    gpus = Gpu(uuid(0), 0, percent=50), Gpu(uuid(1), 1)
    driver.report(*gpus)
    tree.configure("timeout = 6")
    tree.add_job(1, SLURM_JOB_GPUS=0)
    reader = open_reader(tree)
    wait_until(lambda: reader.read().total(BUSY), "some busy time")
    before, [pid] = reader.read().total(BUSY), with_nvml_loaded(driver)
    if fault == "hang":
        driver.hang()
    else:
        os.kill(pid, signal.SIGKILL)
    assert reader.read().by(UP, "source") == {"cgroups": 1, "gpus": 0}
    wait_until(lambda: pid not in with_nvml_loaded(driver) or not reader.read(), "its process to end")
    driver.report(*gpus)
    assert wait_until(lambda: reader.read().total(BUSY), "the driver to answer again") >= before


def test_a_library_that_leaks_costs_the_agent_no_descriptor(tree, driver, open_reader):
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1), leak=True)
    tree.add_job(1, SLURM_JOB_GPUS=0)
    reader = open_reader(tree)
    reader.read()
    before = descriptors()
    for _ in range(2000):
        assert reader.monitor.read().has("gpus")
    [pid] = with_nvml_loaded(driver)
    assert descriptors() <= before
    assert descriptors(pid) < 520


def test_opening_and_shutting_leaves_no_descriptor(driver):
    driver.report(Gpu(uuid(0)), leak=True)
    nvml, before = Nvml(timeout=60), descriptors()
    for _ in range(5):
        assert [gpu.uuid for gpu in nvml.devices(60)] == [uuid(0)]
        nvml.close()
    assert descriptors() <= before


@pytest.mark.parametrize("persistent", [True, False])
def test_check_tests_persistence_mode(tree, driver, persistent):
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1, persistent=persistent))
    done = cli("node", "check", "--config", tree.config_file, "--listen", "127.0.0.1:0", env=driver.env)
    assert "gpus: read in" in done.stdout
    assert ("persistence mode is off on 1 of the GPUs" in done.stdout) != persistent


def test_check_says_how_to_run_without_a_driver(tree, driver):
    driver.fail(DRIVER_NOT_LOADED)
    done = cli("node", "check", "--config", tree.config_file, "--listen", "127.0.0.1:0", env=driver.env)
    assert "FAIL  gpus: NVML failed" in done.stdout
    assert "set gpus = false in [node]" in done.stdout
