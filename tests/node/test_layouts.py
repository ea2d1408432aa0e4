"""The workload of node_workload.py, as each release of Slurm lays it out in each version of cgroups."""

import random
import shutil

import pytest

from tests.support.node_tree import LAYOUTS, CapturedTree
from tests.support.node_workload import FILE_MIB, HOSTILE_ACCOUNT, MIB

CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
MEMORY = "slurm_node_job_memory_usage_bytes"
UNKNOWN = "(unknown)"


@pytest.fixture(params=LAYOUTS)
def captured(request, tmp_path):
    return CapturedTree(tmp_path, request.param)


def test_there_is_a_tree_of_each_layout():
    assert {"22.05-v1", "22.05-v2", "26.05-v1", "26.05-v2"} <= set(LAYOUTS)


def test_the_jobs_are_as_submitted(captured, open_reader):
    jobs, reader = captured.jobs, open_reader(captured)
    page = reader.read()
    assert reader.reading.cluster == "guest"
    assert page.by("slurm_agent_source_up", "source") == {"cgroups": 1}
    assert [each.reason for each in reader.reading.shortfalls] == ["job_unidentified"]  # salloc and silent
    found = {job: rest for job, *rest in page.by(MEMORY, "job_id", "node", "user", "queue", "pool")}
    _, salloc_user, *salloc_place = found.pop(jobs.salloc)
    assert salloc_user in ("lp", UNKNOWN)  # only cgroup v1 tells the user of a job without a task
    assert salloc_place == [UNKNOWN, UNKNOWN]
    assert found == {
        jobs.spinner: ["n1", "daemon", "physics", "batch"],
        jobs.holder: ["n1", "bin", "chem", "batch"],
        jobs.reader: ["n1", "bin", "chem", "batch"],
        jobs.killed: ["n1", "daemon", "bio", "batch"],
        jobs.two_gpus: ["n1", "games", "ml", "gpu"],
        jobs.one_gpu: ["n1", "man", "vision", "gpu"],
        jobs.liar: ["n1", "daemon", HOSTILE_ACCOUNT, "batch"],
        jobs.silent: ["n1", "daemon", UNKNOWN, UNKNOWN],
        jobs.srun: ["n1", "news", "ml", "gpu"],
    }
    assert 100 * MIB <= page.total(MEMORY, job_id=jobs.holder) < 110 * MIB
    assert page.total(MEMORY, job_id=jobs.reader) < 10 * MIB
    assert page.total("slurm_node_job_memory_cache_bytes", job_id=jobs.reader) >= FILE_MIB * MIB
    assert {job for job, kills in page.by("slurm_node_job_oom_kills_total", "job_id").items() if kills} == {
        jobs.killed
    }
    assert page.by("slurm_node_queue_held", "queue", resource_type="gpu") == {"ml": 3, "vision": 1}
    assert page.by("slurm_node_queue_held", "resource_type", queue="chem") == {"cpu": 2, "memory": 500 * MIB}


def test_any_file_may_vanish(captured, open_reader):
    whole = open_reader(captured).read().by(MEMORY, "job_id")
    files = sorted(
        path for root in (captured.cgroup, captured.proc) for path in root.rglob("*") if path.is_file()
    )
    files = [path for path in files if path.parent != captured.cgroup]  # these tell the version
    random.Random(1).shuffle(files)
    for start in range(0, len(files), len(files) // 10):
        for path in files[start : start + len(files) // 10]:
            path.unlink()
        page = open_reader(captured).read()
        assert page.total("slurm_agent_source_up") == 1
        known = {job: used for job, used in page.by(MEMORY, "job_id").items() if job in whole}
        assert known.items() <= whole.items()


def test_hidden_processes_cost_the_names_and_not_the_use(captured, open_reader):
    shutil.rmtree(captured.proc)
    page = open_reader(captured).read()
    assert page.total("slurm_agent_source_incomplete", reason="processes_hidden") == 1
    assert len(page.select(MEMORY, queue=UNKNOWN)) == len(vars(captured.jobs))


@pytest.mark.parametrize("controller, absent", [("memory", MEMORY), ("cpuacct", CPU_TIME)])
def test_a_missing_controller_of_v1_is_named(tmp_path, open_reader, controller, absent):
    tree = CapturedTree(tmp_path, "22.05-v1")
    shutil.rmtree(tree.cgroup / controller)
    page = open_reader(tree).read()
    assert page.by("slurm_agent_source_incomplete", "reason") == {
        f"no_{controller}_controller": 1,
        "job_unidentified": 1,
    }
    assert page.names & {MEMORY, CPU_TIME} == {MEMORY, CPU_TIME} - {absent}
    assert page.total("slurm_node_queue_held", queue="chem", resource_type="cpu") == 2


def test_v1_remembers_the_oom_kill_of_a_step_that_has_ended(tmp_path, open_reader):
    tree = CapturedTree(tmp_path, "22.05-v1")
    reader = open_reader(tree)
    reader.read()
    [step] = tree.cgroup.glob(f"memory/*/uid_*/job_{tree.jobs.killed}/step_batch")
    shutil.rmtree(step)
    assert reader.read().total("slurm_node_job_oom_kills_total", job_id=tree.jobs.killed) == 1


def test_v1_knows_a_suspended_job_and_the_memory_that_was_allocated(tmp_path, open_reader):
    tree = CapturedTree(tmp_path, "22.05-v1")
    [frozen] = tree.cgroup.glob(f"freezer/*/uid_*/job_{tree.jobs.spinner}/step_batch")
    (frozen / "freezer.state").write_text("FROZEN\n")
    [memory] = tree.cgroup.glob(f"memory/*/uid_*/job_{tree.jobs.spinner}")
    (memory / "memory.soft_limit_in_bytes").write_text(f"{50 * MIB}\n")
    page = open_reader(tree).read()
    assert page.by("slurm_node_queue_held", "resource_type", queue="physics") == {
        "cpu": 0,
        "memory": 50 * MIB,
    }
