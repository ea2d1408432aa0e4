"""Jobs that come, change and go, in a made-up tree."""

import shutil
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.node.environment import LONGEST_NAME, parse_environment

CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
HELD, USED = "slurm_node_queue_held", "slurm_node_queue_usage"


def test_a_node_without_jobs_is_up_and_a_host_without_slurm_is_not(tree, open_reader):
    reader = open_reader(tree)
    assert reader.read().by("slurm_agent_source_up", "source") == {"cgroups": 1}
    tree.add_job(1)
    assert reader.read().total(HELD, resource_type="cpu") == 2
    shutil.rmtree(tree.scope)
    page = reader.read()
    assert page.by("slurm_agent_source_up", "source") == {"cgroups": 0}
    assert page.total(HELD) is None
    assert reader.reading.status["cgroups"].error == f"Slurm has no cgroups in {tree.cgroup}"


def test_busy_cpus_are_cpu_time_over_the_time_between_readings(tree, open_reader, monkeypatch):
    clock = [1000]
    monkeypatch.setattr(
        "otel_slurm.node.job_sampler.time", SimpleNamespace(monotonic=lambda: clock[0], time=time.time)
    )
    tree.add_job(1)
    tree.write(1, "cpu.stat", "usage_usec 500000000\n")
    reader = open_reader(tree)
    assert reader.read().total(USED, resource_type="cpu") is None

    clock[0] += 60
    tree.write(1, "cpu.stat", "usage_usec 590000000\n")
    tree.add_job(2, "chem")
    tree.write(2, "cpu.stat", "usage_usec 30000000\n")
    assert reader.read().by(USED, "queue", resource_type="cpu") == {"physics": 1.5, "chem": 0.5}


def test_a_requeued_job_is_read_anew(tree, open_reader):
    tree.add_job(1, SLURM_JOB_PARTITION="first")
    reader = open_reader(tree)
    reader.read()
    (tree.scope / "job_1").rename(tree.folder / "old")  # kept, so that the new folder gets another inode
    tree.add_job(1, SLURM_JOB_PARTITION="second")
    tree.write(1, "cpu.stat", "usage_usec 0\n")
    assert set(reader.read().by(CPU_TIME, "job_id", "pool")) == {("1", "first")}  # its final value
    assert reader.read().by(CPU_TIME, "job_id", "pool") == {("1", "second"): 0}


def test_a_job_keeps_its_attributes_when_its_environment_changes(tree, open_reader):
    pid = tree.add_job(1, "ml")
    reader = open_reader(tree)
    reader.read()
    (tree.proc / str(pid) / "environ").write_text("SLURM_JOB_ID=1\0SLURM_JOB_ACCOUNT=other\0")
    assert set(reader.read().by(CPU_TIME, "queue")) == {"ml"}


def test_a_cgroup_that_slurm_left_behind_is_no_job(tree, open_reader):
    tree.add_job(1)
    tree.write(1, "cgroup.events", "populated 0\nfrozen 0\n")
    assert open_reader(tree).read().total(CPU_TIME) is None


def test_a_job_that_ends_holds_zero_once(tree, open_reader):
    tree.add_job(1)
    reader = open_reader(tree)
    reader.read()
    tree.remove_job(1)
    assert [reader.read().total(HELD, resource_type="cpu") for _ in range(2)] == [0, None]


def test_another_node_of_a_job_takes_the_gpus_of_its_steps_and_not_the_batch_hosts(tree, open_reader):
    inherited = {"SLURM_JOB_GPUS": "4,5,6,7", "SLURM_CPUS_ON_NODE": 1, "SLURM_JOB_CPUS_PER_NODE": "8(x2)"}
    tree.add_job(1, step="0", SLURM_STEP_GPUS="0", **inherited)
    reader = open_reader(tree)
    assert reader.read().total(HELD, resource_type="gpu") == 1
    shutil.rmtree(tree.scope / "job_1/step_0")
    tree.add_job(1, step="1", SLURM_STEP_GPUS="1,2", **inherited)
    page = reader.read()
    assert (page.total(HELD, resource_type="gpu"), page.total(HELD, resource_type="cpu")) == (3, 8)


@pytest.mark.parametrize("node, cpus", [("a1", 8), ("a2", 8), ("n1", 4), ("elsewhere", None)])
def test_a_job_may_hold_other_numbers_of_cpus_on_its_other_nodes(tree, open_reader, node, cpus):
    layout = {"SLURM_JOB_CPUS_PER_NODE": "8(x2),4", "SLURM_JOB_NODELIST": "a[1-2],n1"}
    tree.add_job(1, step="0", SLURMD_NODENAME=node, **layout)
    assert open_reader(tree).read().total("slurm_node_job_cpu_limit") == cpus


@pytest.mark.parametrize("told, cpuset, held", [("4", "0-3,64-67", 4), ("99", "0-1,7", 3), ("", "2", 1)])
def test_the_cpuset_bounds_what_the_environment_claims(tree, open_reader, told, cpuset, held):
    tree.add_job(1, SLURM_CPUS_ON_NODE=told)
    tree.write(1, "cpuset.cpus", cpuset + "\n")
    assert open_reader(tree).read().total("slurm_node_job_cpu_limit") == held


def test_no_limit_is_absent_and_tmpfs_is_use(tree, open_reader):
    tree.add_job(1)
    tree.write(1, "memory.max", "max\n")
    tree.write(1, "memory.current", "1000\n")
    tree.write(1, "memory.stat", "anon 100\nfile 900\nshmem 600\ninactive_file 200\nactive_file 100\n")
    page = open_reader(tree).read()
    assert page.total("slurm_node_job_memory_limit_bytes") is page.total(HELD, resource_type="memory") is None
    assert page.total("slurm_node_job_memory_usage_bytes") == 700


def test_a_scope_in_a_container_is_found_and_one_that_a_user_made_is_not(tree, open_reader):
    tree.add_job(1)
    (tree.cgroup / "user.slice/slurmstepd.scope").mkdir(parents=True)
    deep = tree.cgroup / "kubepods.slice/burstable.slice/pod1.slice/container.scope"
    deep.mkdir(parents=True)
    (tree.cgroup / "system.slice").rename(deep / "system.slice")
    assert set(open_reader(tree).read().by(CPU_TIME, "node", "job_id")) == {("n1", "1")}


def test_several_slurmd_on_a_host_are_told_apart(tree, open_reader):
    tree.add_job(1)
    shutil.copytree(tree.scope, tree.scope.with_name("n2_slurmstepd.scope"))
    assert set(open_reader(tree).read().by(CPU_TIME, "node")) == {"n1", "n2"}
    tree.configure(node='name = "n2"')
    assert len(open_reader(tree).read().select(CPU_TIME)) == 1


def test_the_settings_choose_the_queue_and_exclude_jobs(tree, open_reader):
    tree.add_job(1)
    tree.add_job(2, SLURM_JOB_PARTITION="debug")
    tree.configure('queue = "user"\nexclude_pools = ["deb*"]')
    page = open_reader(tree).read()
    assert page.by(HELD, "queue", "pool", "priority_class", resource_type="cpu") == {
        ("daemon", "batch", "normal"): 2
    }
    assert set(page.by(CPU_TIME, "job_id")) == {"1"}


def test_over_the_budget_jobs_are_cut_and_the_totals_stay(tree, open_reader):
    for job in range(300):
        tree.add_job(job, f"account{job}")
    tree.configure("max_series = 500")
    page = open_reader(tree).read()
    assert len(page.samples) <= 500
    assert page.total(HELD, resource_type="cpu") == 600
    assert page.total("slurm_agent_folded_count", family="node_jobs") == 300 - len(page.select(CPU_TIME))


_NAMES = [
    f"SLURM_JOB_{name}" for name in ("ACCOUNT", "QOS", "PARTITION", "GPUS", "CPUS_PER_NODE", "NODELIST")
]
_NAMES += ["SLURM_STEP_GPUS", "SLURM_CPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"]
_VALUES = st.binary() | st.text("0123456789,(x)-[]²").map(str.encode) | st.just(b"9" * 10000)


@given(st.dictionaries(st.sampled_from(_NAMES), _VALUES), st.sampled_from(["batch", "0"]))
def test_any_environment_gives_short_valid_text(variables, step):
    environ = b"SLURM_JOB_ID=7\0" + b"".join(
        name.encode() + b"=" + value + b"\0" for name, value in variables.items()
    )
    identity = parse_environment(environ, "7", step)
    for name in (identity.account, identity.partition, identity.qos):
        assert 0 < len(name) <= LONGEST_NAME
        name.encode()
    assert identity.cpus is None or identity.cpus > 0
    assert parse_environment(environ, "8", step) is None
