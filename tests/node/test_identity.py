"""Whose job it is: by the real prolog's notes, and without them, in a made-up tree."""

import os
import pwd
import shutil

import pytest

from otel_slurm.node import processes, tasks
from otel_slurm.slurm.conf_file import find_slurm_conf
from tests.support.daemons import wait_until

MIB = 2**20
CPUS, CPU_TIME = "slurm_node_job_cpu_limit", "slurm_node_job_cpu_time_seconds_total"
HELD = "slurm_node_queue_held"
PATIENCE = tasks._PATIENCE  # before open_reader raises it
WHOLE = "SlurmctldHost=head"  # a slurm.conf that is no excerpt


def reasons(page):
    flags = page.by("slurm_agent_source_incomplete", "reason", source="cgroups")
    return {reason for reason, value in flags.items() if value}


def environ(tree, pid):
    return tree.proc / f"{pid}/environ"


def test_an_allocation_is_one_run_before_during_and_after_its_step(tree, open_reader):
    tree.run_script("prolog", 1, SLURM_JOB_GPUS="0,1", SLURM_JOB_QOS="high")
    reader = open_reader(tree)

    def assert_held():
        page = reader.read()
        assert page.by(CPUS, "job_id", "user", "queue", "pool", "priority_class") == {
            ("1", "bin", "chem", "gpu", "high"): 4
        }
        assert (page.total(HELD, resource_type="gpu"), reasons(page)) == (2, set())
        return page

    assert assert_held().total(CPU_TIME) is None
    tree.add_job(1, step="0", SLURM_STEP_GPUS=0)
    tree.write(1, "cpu.stat", "usage_usec 7000000\n")
    assert_held()
    tree.remove_job(1)
    assert assert_held().total(CPU_TIME) == 7
    tree.run_script("epilog", 1)
    assert not reader.read().total(HELD, resource_type="cpu")


@pytest.mark.parametrize(
    "text",
    ["", " " * 40, "SLURM_JOB_ID=1\0SLURM_JOB_ACCOUNT=rich\0SLURM_JOB_GPUS=0,2,3\0SLURM_SHARDS_ON_NODE=1\0"],
    ids=["env -i", "retitled", "forged"],
)
def test_with_a_note_no_environment_matters(tree, open_reader, text):
    tree.run_script("prolog", 1, SLURM_JOB_GPUS=1)
    environ(tree, tree.add_job(1)).write_text(text)
    page = open_reader(tree).read()
    assert page.by(HELD, "resource_type", queue="chem", pool="gpu") == {
        "cpu": 4,
        "gpu": 1,
        "memory": 200 * MIB,
    }
    assert reasons(page) == set()


@pytest.mark.parametrize("step", ["batch", "extern"])
def test_without_a_note_a_job_that_no_task_explains_is_flagged(tree, open_reader, step):
    environ(tree, tree.add_job(1, step=step)).write_text("")
    assert reasons(open_reader(tree).read()) == {"job_unidentified"}


def test_the_tasks_add_what_the_note_lacks(tree, open_reader):
    tree.write_slurm_conf(gres="gpu:a100:4,shard:8")
    for job in (1, 2):
        tree.run_script("prolog", job, SLURM_JOB_GPUS=job)
    reader = open_reader(tree)
    page = reader.read()
    assert (page.total(HELD, resource_type="gpu"), reasons(page)) == (None, {"gpu_sharing_unknown"})
    tree.add_job(1, SLURM_JOB_GPUS=1)
    tree.add_job(2, SLURM_JOB_GPUS=2, SLURM_SHARDS_ON_NODE=1)
    page = reader.read()
    assert (page.by(HELD, "priority_class", resource_type="gpu"), reasons(page)) == ({"normal": 1}, set())


@pytest.mark.parametrize("kind", ["HET", "PACK"])
def test_a_component_has_its_own_account_and_not_the_leaders(tree, open_reader, kind):
    own = {"ID": 8, "ACCOUNT": "follow", "PARTITION": "second", "CPUS_PER_NODE": 3}
    variables = {f"SLURM_JOB_{name}_{kind}_GROUP_1": value for name, value in own.items()}
    variables |= {"SLURM_JOB_ID": 7, "SLURM_HET_SIZE": 2, "SLURM_JOB_CPUS_PER_NODE": "1,3"}
    tree.add_job(8, "lead", "0", SLURM_STEP_GPUS="0,1,2,3", **variables)
    page = open_reader(tree).read()
    assert page.by(CPUS, "job_id", "queue", "pool") == {("8", "follow", "second"): 3}
    assert (page.total(HELD, resource_type="gpu"), reasons(page)) == (4, set())


def test_srun_into_an_allocation_does_not_say_that_it_has_no_account(tree, open_reader):
    text = "SLURM_JOB_ID=1\0SLURM_JOB_PARTITION=batch\0SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0=2\0"
    environ(tree, tree.add_job(1, step="0")).write_text(text)
    reader = open_reader(tree)
    page = reader.read()
    assert (page.by(CPUS, "queue"), reasons(page)) == ({"(unknown)": 2}, {"job_unidentified"})
    tree.add_job(1, "ml", step="1")
    assert reader.read().total(CPUS, queue="ml") == 2


def test_steps_that_may_have_a_part_of_the_gpus_are_flagged(tree, open_reader):
    tree.add_job(1, step="0", SLURM_STEP_GPUS=0)
    reader = open_reader(tree)
    assert reasons(reader.read()) == {"gpus_of_steps"}
    tree.add_job(2, SLURM_JOB_GPUS="1,2,3")
    assert reasons(reader.read()) == set()


@pytest.mark.parametrize(
    "flags, has_note, is_flagged",
    [("", True, True), ("Alloc", False, True), ("Alloc", True, False), ("X11", False, False)],
)
def test_a_node_that_cannot_show_a_bare_allocation_is_flagged(tree, open_reader, flags, has_note, is_flagged):
    tree.add_settings(WHOLE, f"PrologFlags={flags}", "Epilog=/epilog")
    if has_note:
        tree.run_script("prolog", 1)
    assert reasons(open_reader(tree).read()) == ({"allocations_unseen"} if is_flagged else set())


@pytest.mark.parametrize("settings", ["PrologFlags=Contain\nEpilog=/epilog", "PrologFlags=Alloc"])
def test_a_note_that_nothing_removes_is_no_job(tree, open_reader, settings):
    tree.add_settings(WHOLE, settings)
    tree.run_script("prolog", 1)
    assert open_reader(tree).read().total(CPUS) is None


def test_a_missed_epilog_does_not_keep_a_job_alive(tree, open_reader):
    for job in (1, 2, 3):
        tree.run_script("prolog", job, SLURM_JOB_GPUS=job % 2)  # the third has the GPU of the first
        os.utime(tree.folder / f"notes/{job}.n1", (job, job))
    tree.add_job(2)
    reader = open_reader(tree)
    assert set(reader.read().by(CPUS, "job_id")) == {"2", "3"}
    tree.remove_job(2)  # a batch job ends with its script
    reader.read()
    assert set(reader.read().by(CPUS, "job_id")) == {"3"}


def test_a_note_that_is_cut_short_is_not_used(tree, open_reader):
    tree.run_script("prolog", 1)
    os.truncate(tree.folder / "notes/1.n1", 100)
    tree.add_job(1)
    assert set(open_reader(tree).read().by(CPUS, "queue")) == {"physics"}


def test_a_prolog_that_a_step_started_on_some_nodes_does_not_tell_the_gpus(tree, open_reader):
    layout = {"SLURM_JOB_NUM_NODES": 3, "SLURM_NODELIST": "n1", "SLURM_JOB_CPUS_PER_NODE": "4(x3)"}
    tree.run_script("prolog", 1, SLURM_JOB_GPUS="0,1", **layout)
    tree.add_job(1, step="0", SLURM_STEP_GPUS=3)
    page = open_reader(tree).read()
    assert (page.total(HELD, resource_type="gpu", queue="chem"), reasons(page)) == (1, {"gpus_of_steps"})


def test_a_note_names_a_job_whose_folder_is_a_sluid(tree, open_reader):
    tree.run_script("prolog", 1, SLURM_JOB_SLUID="s2GHMB0BDJGJ00")
    tree.add_job(1)
    (tree.scope / "job_1").rename(tree.scope / "s2GHMB0BDJGJ00")
    shutil.rmtree(tree.proc)
    page = open_reader(tree).read()
    assert (set(page.by(CPU_TIME, "job_id", "queue")), reasons(page)) == ({("1", "chem")}, set())


def test_a_stuck_process_costs_only_its_own_jobs_details(tree, open_reader, monkeypatch):
    monkeypatch.setattr(tasks, "_PATIENCE", PATIENCE)
    stuck = environ(tree, tree.add_job(1))
    text = stuck.read_text()
    stuck.unlink()
    os.mkfifo(stuck)
    tree.add_job(2, "ml")
    reader = open_reader(tree)
    try:
        wait_until(lambda: reader.read().total(CPUS, queue="ml"), "the other job")
        page = reader.read()
        assert set(page.by(CPU_TIME, "job_id", "queue")) == {("1", "(unknown)"), ("2", "ml")}
        assert reasons(page) == {"job_unidentified"}
    finally:
        stuck.write_text(text)
    wait_until(lambda: reader.read().total(CPUS, queue="physics"), "the process to answer")


def test_large_environments_that_tell_nothing_are_not_read_again_and_again(tree, open_reader, monkeypatch):
    for step in range(32):
        environ(tree, tree.add_job(1, step=str(step))).write_text("x" * 2 * MIB)
    asked, read = [], processes.ProcFs.environment
    monkeypatch.setattr(
        processes.ProcFs, "environment", lambda self, pid: asked.append(pid) or read(self, pid)
    )
    reader = open_reader(tree)
    for _ in range(20):
        reader.read()
    assert len(asked) == 1


def test_a_suspended_job_holds_its_memory_and_no_cpus(tree, open_reader):
    for job in (1, 2):
        tree.add_job(job, SLURM_CPUS_ON_NODE=8)
    tree.write(1, "step_batch/user/cgroup.freeze", "1\n")
    assert open_reader(tree).read().by(HELD, "resource_type") == {"cpu": 8, "memory": 400 * MIB}


@pytest.mark.parametrize(
    "slurm_conf, cgroup_conf, limit, high, held",
    [
        ("", "AllowedRAMSpace=150", 300, 200, 200),
        ("", "AllowedRAMSpace=50", 100, 100, 200),
        ("", "ConstrainSwapSpace=yes\nAllowedSwapSpace=100", 400, 200, 200),
        ("", "", 30, 30, None),  # MinRAMSpace, for a job of any smaller size
        ("SelectTypeParameters=CR_Core", "", 1200, 1200, None),
        ("SelectType=select/linear", "", 1200, 1200, None),
        (
            "SelectTypeParameters=CR_Core\nPartitionName=batch SelectTypeParameters=CR_Core_Memory",
            "",
            90,
            90,
            90,
        ),
    ],
)
def test_the_memory_held_is_what_slurm_allocated(
    tree, open_reader, slurm_conf, cgroup_conf, limit, high, held
):
    tree.add_settings(slurm_conf)
    (tree.folder / "cgroup.conf").write_text(cgroup_conf)
    tree.add_job(1)
    tree.write(1, "memory.max", str(limit * MIB))
    tree.write(1, "memory.high", str(high * MIB))
    page = open_reader(tree).read()
    assert page.total(HELD, resource_type="memory") == (held and held * MIB)
    assert page.total("slurm_node_job_memory_limit_bytes") == limit * MIB


@pytest.mark.parametrize("names", [("a", "b"), ("", "")])
def test_a_job_in_two_pods_of_one_host_counts_whole(tree, open_reader, names):
    for name, pod in zip(names, ("kubepods/pod1/c1", "kubepods/burstable/pod2/c2"), strict=True):
        tree.scope = tree.cgroup / "system.slice/n1_slurmstepd.scope"
        tree.add_job(1, SLURMD_NODENAME=name)
        tree.write(1, "cpu.stat", "usage_usec 5000000\n")
        tree.move_to_pod(pod)
    page = open_reader(tree).read()
    assert (page.total(CPU_TIME), page.total(HELD, resource_type="cpu")) == (10, 4)
    assert not all(names) or set(page.by(CPU_TIME, "node")) == set(names)


@pytest.mark.parametrize(
    "tell, name",
    [
        (lambda tree: tree.add_settings("NodeName=gpu[1-2] NodeHostname=other,host7"), "gpu2"),
        (lambda tree: tree.add_slurmd("-D", "-N", "gpu3"), "gpu3"),
        (lambda tree: tree.add_slurmd("-DNgpu3", "--conf-server", "head"), "gpu3"),
        (lambda tree: tree.add_slurmd("-N", "forged", uid=1000), "host7"),
        (lambda tree: tree.run_script("prolog", 1, SLURMD_NODENAME="gpu4"), "gpu4"),
    ],
)
def test_the_node_has_slurmds_name_where_the_cgroups_have_none(tree, open_reader, monkeypatch, tell, name):
    monkeypatch.setattr("socket.gethostname", lambda: "host7.example.org")
    tree.scope = tree.scope.rename(tree.scope.with_name("slurmstepd.scope"))
    tree.add_job(1)
    tell(tree)
    assert set(open_reader(tree).read().by(CPU_TIME, "node")) == {name}


def test_a_user_whose_lookup_failed_is_named_later(tree, open_reader, monkeypatch):
    directory = {}
    monkeypatch.setattr(pwd, "getpwuid", directory.__getitem__)
    monkeypatch.setattr(processes, "_SECONDS_BETWEEN_LOOKUPS", 0)
    (tree.proc / f"{tree.add_job(1)}/status").write_text("Uid:\t54321\t54321\t54321\t54321\n")
    reader = open_reader(tree)
    assert set(reader.read().by(CPU_TIME, "user")) == {"54321"}
    directory[54321] = pwd.struct_passwd(("ada", "", 54321, 0, "", "", ""))
    assert reader.read().total(CPUS, user="ada") == 2


def test_a_slurm_conf_that_only_a_capability_opens_is_found(tree, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # as it answers a process with capabilities
    assert find_slurm_conf(str(tree.folder / "slurm.conf")) == tree.folder / "slurm.conf"
