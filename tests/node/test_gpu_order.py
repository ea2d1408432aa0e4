"""An index leads to Slurm's device, or to none and a flag. live/test_gpu_mapping.py asks slurmd itself."""

import pytest

from otel_slurm.node.gpu_order import slurm_order
from otel_slurm.node.nvml import Device
from otel_slurm.node.slurm_conf import read_gpu_conf
from tests.support.gpus import Gpu, uuid

A100, DISPLAY = "NVIDIA A100-SXM4-80GB", "NVIDIA T400"
NVML = "AutoDetect=nvml"


def cards(*minors):
    return [Device(f"GPU-{minor}", A100, minor) for minor in minors]


def split_card():
    instances = [
        Device(f"MIG-{gi}", f"{A100} MIG 1g.10gb", gpu_instance_id=gi, compute_instance_id=0) for gi in (1, 2)
    ]
    return [Device("GPU-0", A100, 0, instances=instances)]


def order(tree, gpus):
    slots = slurm_order(read_gpu_conf(tree.folder / "slurm.conf", "n1", str(tree.proc)), gpus)
    return slots and [slot.device and slot.device.uuid for slot in slots]


@pytest.mark.parametrize(
    "gres, gres_conf, gpus, expected",
    [
        ("gpu:a100:2", NVML, [*cards(0), Device("GPU-1", DISPLAY, 1), *cards(2)], ["GPU-0", "GPU-2"]),
        ("gpu:2", NVML, cards(2, 1, 0), ["GPU-1", "GPU-0"]),
        ("gpu:2", "AutoDetect=full", cards(1, 0), ["GPU-1", "GPU-0"]),
        ("gpu:a100:3", NVML, cards(0, 2), None),
        ("gpu:1", "Name=gpu Files=/dev/nvidia1", cards(0, 1), ["GPU-1"]),
        (
            "gpu:big:1,gpu:small:1",
            "Name=gpu Type=big File=/dev/nvidia[0-1]\nName=gpu Type=small File=/dev/nvidia2",
            cards(0, 1, 2),
            ["GPU-0", "GPU-2"],
        ),
        (
            "gpu:2",
            "NodeName=n1 Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia1",
            cards(0, 1),
            ["GPU-1", "GPU-0"],
        ),
        ("gpu:1", "Name=gpu File=/dev/nvidia1 AutoDetect=nvml", cards(0, 1), ["GPU-1"]),
        ("gpu:2", "Include missing.conf\nName=gpu File=/dev/nvidia[0-1]", cards(0, 1), None),
        ("gpu:1", "AutoDetect=rsmi", cards(0), [None]),
        ("gpu:2", "Name=gpu File=/dev/nvidia-caps/nvidia-cap[21,12]", split_card(), ["MIG-2", "MIG-1"]),
        (
            "gpu:1",
            "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21",
            split_card(),
            ["MIG-2"],
        ),
        ("gpu:1", "Name=gpu File=/dev/nvidia-caps/nvidia-cap30", split_card(), [None]),
    ],
)
def test_the_order_is_slurms(tree, gres, gres_conf, gpus, expected):
    tree.write_slurm_conf(gres_conf, gres)
    assert order(tree, gpus) == expected


def test_the_drivers_list_says_which_instance_a_file_opens(tree):
    tree.write_slurm_conf("Name=gpu File=/dev/nvidia-caps/nvidia-cap12", "gpu:1")
    (tree.proc / "driver/nvidia-caps").mkdir(parents=True)
    (tree.proc / "driver/nvidia-caps/mig-minors").write_text("config 1\ngpu0/gi2/access 12\n")
    assert order(tree, split_card()) == ["MIG-2"]


@pytest.mark.parametrize("plugin, expected", [("gpu_nvml", ["GPU-1", "GPU-0"]), ("gpu_nvidia", [None, None])])
def test_full_detection_has_nvmls_order_only_in_a_build_with_it(tree, plugin, expected):
    tree.write_slurm_conf("AutoDetect=full", "gpu:2")
    tree.add_slurmd()
    (tree.folder / "lib/slurm").mkdir(parents=True)
    (tree.folder / f"lib/slurm/{plugin}.so").touch()
    assert order(tree, cards(1, 0)) == expected


def test_a_dynamic_node_has_the_gres_of_its_slurmd(tree):
    tree.write_slurm_conf(NVML)
    (tree.folder / "slurm.conf").write_text("ClusterName=c\n")
    assert order(tree, cards(0, 1, 2)) == ["GPU-0", "GPU-1", "GPU-2"]
    assert order(tree, cards(0, 2)) is None  # it has lost one
    tree.add_slurmd("-Z", "--conf", "RealMemory=900 Gres=gpu:a100:2")
    assert order(tree, [Device("GPU-0", DISPLAY, 0), *cards(1, 2)]) == ["GPU-1", "GPU-2"]
    assert order(tree, cards(1)) is None


def test_a_pods_indexes_count_its_own_devices(tree):
    tree.write_slurm_conf(NVML, "gpu:a100:2")
    tree.add_slurmd(nested=True)
    assert order(tree, cards(0, 1, 2, 3)) is None
    (tree.proc / "7/root/dev").mkdir(parents=True)
    for name in ("nvidia2", "nvidia3", "nvidiactl"):
        (tree.proc / "7/root/dev" / name).touch()
    assert order(tree, cards(0, 1, 2, 3)) == ["GPU-2", "GPU-3"]


@pytest.fixture
def node(tree):
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf(NVML, "gpu:a100:2")
    return tree


def seen(reader):
    """The job of each GPU, and the reasons for which the source is flagged."""
    page = reader.read()
    owners = {
        gpu: job
        for (gpu, job), held in page.by("slurm_node_job_gpu_info", "gpu_uuid", "job_id").items()
        if held
    }
    flags = page.by("slurm_agent_source_incomplete", "reason", source="gpus")
    return owners, {reason for reason, value in flags.items() if value}


def test_a_job_in_a_pod_gets_none_of_the_hosts_other_gpus(node, driver, open_reader):
    driver.report(*(Gpu(uuid(minor), minor) for minor in range(4)))
    node.add_job(1, SLURM_JOB_GPUS=0, SLURMD_NODENAME="n1")
    node.move_to_pod("kubepods/pod1/c1")
    assert seen(open_reader(node)) == ({}, {"gpu_order_unknown"})


def test_each_slurmd_of_a_host_has_its_own_indexes(node, driver, open_reader):
    node.write_slurm_conf(
        "NodeName=n1 Name=gpu File=/dev/nvidia0\nNodeName=n2 Name=gpu File=/dev/nvidia1", "gpu:1"
    )
    node.add_settings("NodeName=n2 Gres=gpu:1")
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1))
    node.add_job(1, SLURM_JOB_GPUS=0)
    node.scope = node.scope.with_name("n2_slurmstepd.scope")
    node.add_job(2, SLURM_JOB_GPUS=0)
    assert seen(open_reader(node)) == ({uuid(0): "1", uuid(1): "2"}, set())


def test_a_process_outside_its_jobs_gpus_proves_the_mapping_wrong(node, driver, open_reader):
    def report(**on_minor):
        driver.report(*(Gpu(uuid(n), n, processes=on_minor.get(f"on{n}", {})) for n in (0, 1)))

    pid = node.add_job(1, SLURM_JOB_GPUS=0)
    node.add_job(2, SLURM_JOB_GPUS=1)
    report(on1={pid: 5})
    reader = open_reader(node)
    assert seen(reader) == ({uuid(1): "1"}, {"gpu_order_wrong"})
    node.remove_job(1)
    report()
    reader.read()
    assert seen(reader) == ({}, {"gpu_order_wrong"})
    report(on0={node.add_job(3, SLURM_JOB_GPUS=0): 5})  # so the first job had only helped itself
    assert seen(reader) == ({uuid(0): "3", uuid(1): "2"}, set())


def test_the_prologs_uuid_needs_no_mapping(node, driver, open_reader):
    (node.folder / "gres.conf").unlink()
    driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1))
    node.run_script("prolog", 1, SLURM_JOB_GPUS=0, CUDA_VISIBLE_DEVICES=uuid(1))
    assert seen(open_reader(node))[0] == {uuid(1): "1"}


def test_an_instance_has_slurms_type_and_one_that_is_gone_leads_to_no_other(node, driver, open_reader):
    node.write_slurm_conf(NVML, "gpu:nvidia_a100_1g.10gb:1")
    instance = Gpu(uuid(7, "MIG"), instance_id=7, name=f"{A100} MIG 1g.10gb")
    driver.report(Gpu(uuid(0), instances=[instance]))
    node.add_job(1, SLURM_JOB_GPUS=0, CUDA_VISIBLE_DEVICES=uuid(8, "MIG"))
    reader = open_reader(node)
    assert seen(reader) == ({}, {"gpu_not_found"})
    node.add_job(2, SLURM_JOB_GPUS=0)
    assert reader.read().by("slurm_node_job_gpu_info", "job_id", "gpu_type") == {
        ("2", "nvidia_a100_1g.10gb"): 1
    }
