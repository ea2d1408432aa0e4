"""Whose GPU is which: NVIDIA's real binding, on the stand-in library."""

import pytest

from tests.support.daemons import wait_until
from tests.support.gpus import DRIVER_NOT_LOADED, Gpu, uuid

INFO = "slurm_node_job_gpu_info"
UTILIZATION = "slurm_node_job_gpu_utilization_ratio"
MEMORY = "slurm_node_job_gpu_memory_usage_bytes"
ENERGY = "slurm_node_job_gpu_energy_joules_total"
COUNT = "slurm_node_queue_gpu_count"
UP, INCOMPLETE = "slurm_agent_source_up", "slurm_agent_source_incomplete"
NVML = "AutoDetect=nvml"


@pytest.fixture
def tree(tree):
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf(NVML, gres="gpu:a100:1")
    return tree


def in_nvml_order(*minors):
    return [Gpu(uuid(minor), minor) for minor in minors]


def owners(page):
    return {gpu: job for (gpu, job), held in page.by(INFO, "gpu_uuid", "job_id").items() if held}


@pytest.mark.parametrize(
    "gres_conf, minors",
    [
        (NVML, [2, 0, 1]),
        ("AutoDetect=nvidia", [0, 1, 2]),
        ("Name=gpu File=/dev/nvidia[0-2]", [0, 1, 2]),
        ("Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia[0,2]", [1, 0, 2]),
        (f"{NVML}\nName=gpu File=/dev/nvidia[1-2]", [2, 1]),
        (f"{NVML}\nNodeName=n[1-4] AutoDetect=off Name=gpu File=/dev/nvidia[1-2]", [1, 2]),
        ("NodeName=n2 Name=gpu File=/dev/nvidia0\nNodeName=m1,n1 Name=gpu File=/dev/nvidia2", [2]),
        ('\ufeff# File=/dev/nvidia0\r\nname=GPU \\\r\n  file="/dev/nvidia1" # the other\r\n', [1]),
        # slurm.conf has v100 first.
        ("Name=gpu Type=a100 File=/dev/nvidia[0-1]\nName=gpu Type=v100 File=/dev/nvidia2", [2, 0, 1]),
    ],
)
def test_slurms_index_leads_to_the_right_device(tree, driver, open_reader, gres_conf, minors):
    tree.write_slurm_conf(gres="gpu:v100:1,gpu:a100:2" if "Type" in gres_conf else f"gpu:{len(minors)}")
    (tree.folder / "gres.conf").write_text("Include more.conf\n")
    (tree.folder / "more.conf").write_text(gres_conf, encoding="utf-8")
    driver.report(*in_nvml_order(2, 0, 1))
    for index in range(len(minors)):
        tree.add_job(index, SLURM_JOB_GPUS=index, CUDA_VISIBLE_DEVICES=0)
    assert owners(open_reader(tree).read()) == {uuid(minor): str(i) for i, minor in enumerate(minors)}


def test_without_gres_conf_only_what_is_certain_is_attributed(tree, driver, open_reader):
    (tree.folder / "gres.conf").unlink()
    tree.add_job(1, SLURM_JOB_GPUS=0)
    pid = tree.add_job(2, SLURM_JOB_GPUS=1)
    driver.report(*in_nvml_order(0, 1))
    assert owners(open_reader(tree).read()) == {}  # its lines could be in either order

    driver.report(Gpu(uuid(1), 1), Gpu(uuid(0), 0, processes={pid: 5}))
    page = open_reader(tree).read()
    assert owners(page) == {uuid(0): "2"}
    assert page.by(INCOMPLETE, "reason") == {"gpu_order_unknown": 1}


@pytest.mark.parametrize(
    "gres_conf, gres",
    [
        (NVML, "gpu:2"),
        (NVML, "gpu:a100:1,shard:8,gpu:v100:1"),
        (f"{NVML}\nName=gpu File=/dev/nvidia[0-1]", "gpu:2"),
    ],
)
@pytest.mark.parametrize("visible", [(), (1,)])
def test_a_gpu_is_not_taken_for_one_that_the_agent_cannot_see(
    tree, driver, open_reader, gres_conf, gres, visible
):
    tree.write_slurm_conf(gres_conf, gres)
    tree.add_job(1, SLURM_JOB_GPUS=0)
    driver.report(*in_nvml_order(*visible))
    page = open_reader(tree).read()
    assert owners(page) == {}
    assert page.by(INCOMPLETE, "reason") == {"gpu_order_unknown": 1}


def test_a_job_has_the_figures_of_its_own_gpus(tree, driver, open_reader):
    tree.write_slurm_conf(NVML, gres="gpu:a100:3")
    pid = tree.add_job(1, "ml", SLURM_JOB_GPUS="0,1")
    reader = open_reader(tree)

    def read(joules):
        busy = Gpu(uuid(0), 0, percent=75, memory=9000, joules=joules, processes={pid: 8000})
        driver.report(busy, Gpu(uuid(1), 1), Gpu(uuid(2), 2, percent=100))
        return reader.read()

    page = read(joules=1000)
    assert page.by(INFO, "gpu_index", "gpu_type") == {("0", "a100"): 1, ("1", "a100"): 1}
    assert page.by(UTILIZATION, "gpu_uuid") == {uuid(0): 0.75, uuid(1): 0}
    assert page.by(MEMORY, "gpu_uuid") == {uuid(0): 9000, uuid(1): 0}
    assert page.by(COUNT, "state", queue="ml") == {"busy": 1, "idle": 1}
    assert page.total("slurm_node_queue_usage", resource_type="gpu") == 0.75
    assert page.total(ENERGY) == 0
    assert read(joules=1300).total(ENERGY) == 300
    assert read(joules=50).total(ENERGY) == 350  # the driver was reloaded

    tree.remove_job(1)
    tree.add_job(2, SLURM_JOB_GPUS="0")
    page = read(joules=90)
    assert page.by(ENERGY, "job_id") == {"1": 350, "2": 0}
    assert page.by(INFO, "job_id") == {"1": 0, "2": 1}


@pytest.mark.parametrize("variable", ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"])
def test_a_shared_gpu_gives_only_each_jobs_own_memory(tree, driver, open_reader, variable):
    first, _ = (tree.add_job(job, SLURM_JOB_GPUS=0, **{variable: 2}) for job in (1, 2))
    driver.report(Gpu(uuid(0), percent=80, memory=900, processes={first: 700}))
    page = open_reader(tree).read()
    assert page.by(INFO, "job_id") == {"1": 1, "2": 1}
    assert page.by(MEMORY, "job_id") == {"1": 700, "2": 0}
    assert page.by(COUNT, "state") == {"unknown": 2}
    assert not page.names & {UTILIZATION, ENERGY}
    assert page.total("slurm_node_queue_held", resource_type="gpu") is None

    server_in_no_job = 99
    driver.report(Gpu(uuid(0), processes={first: 700, server_in_no_job: 100}))
    assert open_reader(tree).read().by(MEMORY, "job_id") == {"1": 700}


@pytest.mark.parametrize("gres, utilization", [("gpu:a100:1", 0), ("gpu:a100:1,mps:100", None)])
def test_a_users_own_mps_does_not_hide_an_idle_gpu(tree, driver, open_reader, gres, utilization):
    tree.write_slurm_conf(NVML, gres=gres)
    tree.add_job(1, SLURM_JOB_GPUS=0, CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50)
    driver.report(Gpu(uuid(0)))
    assert open_reader(tree).read().total(UTILIZATION) == utilization


def test_an_index_beyond_the_nodes_gpus_is_flagged(tree, driver, open_reader):
    tree.add_job(1, SLURM_JOB_GPUS=3)
    driver.report(Gpu(uuid(0)))
    assert open_reader(tree).read().by(INCOMPLETE, "reason") == {"gpu_not_found": 1}


def mig_gpu(minor):
    name = "NVIDIA A100-SXM4-40GB MIG 1g.5gb"
    instances = [Gpu(uuid(number, "MIG"), memory=number, instance_id=number, name=name) for number in (9, 7)]
    return Gpu(uuid(minor), minor, percent=50, joules=5, instances=instances)


def test_a_mig_instance_has_memory_and_no_utilization(tree, driver, open_reader):
    tree.write_slurm_conf(NVML, gres="gpu:a100:1,gpu:1g.5gb:2")
    driver.report(Gpu(uuid(0), 0, percent=10), mig_gpu(1))
    tree.add_job(1, SLURM_JOB_GPUS=0)
    tree.add_job(2, SLURM_JOB_GPUS=2, CUDA_VISIBLE_DEVICES=uuid(9, "MIG"))
    page = open_reader(tree).read()
    assert set(page.by(INFO, "gpu_uuid", "gpu_type")) == {(uuid(0), "a100"), (uuid(9, "MIG"), "1g.5gb")}
    assert page.by(MEMORY, "job_id") == {"1": 0, "2": 9}
    assert set(page.by(UTILIZATION, "job_id")) == set(page.by(ENERGY, "job_id")) == {"1"}


def test_mig_instances_that_gres_conf_lists_are_in_the_order_of_their_files(tree, driver, open_reader):
    line = "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap{}\n"
    tree.write_slurm_conf(line.format(201) + line.format(219), gres="gpu:2")
    driver.report(Gpu(uuid(0), 0), mig_gpu(1))
    tree.add_job(1, SLURM_JOB_GPUS=0)
    assert owners(open_reader(tree).read()) == {uuid(7, "MIG"): "1"}


def test_an_index_that_differs_between_releases_is_not_guessed(tree, driver, open_reader):
    tree.write_slurm_conf(NVML, gres="gpu:3")
    driver.report(mig_gpu(0), Gpu(uuid(1), 1))
    tree.add_job(1, SLURM_JOB_GPUS=0)
    tree.add_job(2, SLURM_JOB_GPUS=1, CUDA_VISIBLE_DEVICES=uuid(7, "MIG"))
    page = open_reader(tree).read()
    assert owners(page) == {uuid(7, "MIG"): "2"}
    assert page.by(INCOMPLETE, "reason") == {"gpu_not_found": 1}


def test_a_lost_gpu_does_not_shift_the_others(tree, driver, open_reader):
    tree.write_slurm_conf(NVML, gres="gpu:a100:2")
    driver.report(Gpu(uuid(0), 0, lost=True), Gpu(uuid(1), 1))
    tree.add_job(1, SLURM_JOB_GPUS=0)
    tree.add_job(2, SLURM_JOB_GPUS=1)
    page = open_reader(tree).read()
    assert owners(page) == {uuid(1): "2"}
    assert page.by(INCOMPLETE, "reason") == {"gpu_lost": 1}


def test_a_hung_driver_costs_only_the_gpu_metrics(tree, driver, open_reader):
    tree.configure("timeout = 2")
    tree.add_job(1, SLURM_JOB_GPUS=0)
    reader = open_reader(tree)
    driver.hang()
    try:
        for _ in range(2):
            page = reader.read()
            assert page.by(UP, "source") == {"cgroups": 1, "gpus": 0}
            assert page.total("slurm_node_job_cpu_limit") == 2
            assert not page.names & {INFO, COUNT}
    finally:
        driver.report(Gpu(uuid(0)))
        wait_until(lambda: owners(reader.read()), "the driver to answer again")


def test_a_missing_driver_or_binding_is_named(tree, driver, open_reader, monkeypatch):
    reader = open_reader(tree)
    driver.fail(DRIVER_NOT_LOADED)
    assert reader.read().by(UP, "source") == {"cgroups": 1, "gpus": 0}
    assert reader.reading.status["gpus"].error == "NVML failed: Driver Not Loaded"

    (tree.folder / "pynvml.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tree.folder)
    (tree.proc / "driver/nvidia").rmdir()  # a node that had a driver still has GPUs
    reader.read()
    assert "nvidia-ml-py is not installed" in reader.reading.status["gpus"].error
    assert "install otel-slurm again" in reader.reading.status["gpus"].remedy


def test_gpus_can_be_turned_off(tree, driver, open_reader):
    tree.configure(node="gpus = false")
    driver.fail(DRIVER_NOT_LOADED)
    assert open_reader(tree).read().by(UP, "source") == {"cgroups": 1}
