"""The vpenso profile keeps that tool's definitions, and avoids its bugs."""

import pytest

from otel_slurm.model.accounts import Share
from otel_slurm.model.nodes import Gres
from otel_slurm.model.scheduler import Diag
from tests.support.agent import RECORDINGS
from tests.support.readings import Families, job, node, replay

BUCKETS = ("alloc", "comp", "down", "drain", "err", "fail", "idle", "maint", "mix", "resv")


@pytest.fixture
def profile():
    return Families(profiles=["vpenso"], disable=["native"])


@pytest.fixture(scope="module", params=["22.05-commands", "26.05-commands", "26.05-v0.0.45"])
def workload(request):
    return replay(RECORDINGS / f"{request.param}.zip", profiles=["vpenso"], disable=["native"])


def test_jobs_count_each_array_task(workload):
    states = ("pending", "pending_dependency", "running", "suspended", "completed", "failed", "cancelled")
    assert [workload.total(f"slurm_queue_{state}") for state in states] == [1005, 1, 7, 1, 1, 1, 1]
    assert workload.by("slurm_account_jobs_pending", "account") == {"physics": 3, "chem": 1001, "ml": 1}
    assert workload.by("slurm_account_cpus_running", "account") == {"physics": 32, "chem": 3, "ml": 12}
    assert workload.by("slurm_user_jobs_running", "user") == {"daemon": 2, "bin": 3, "games": 1, "man": 1}


def test_nodes_and_cpus(workload):
    assert [workload.total(f"slurm_cpus_{part}") for part in ("alloc", "idle", "other")] == [47, 153, 56]
    assert workload.by("slurm_node_mem_alloc", "node")["gpu01"] == 100 * 1024
    nodes = {bucket: workload.total(f"slurm_nodes_{bucket}") for bucket in BUCKETS}
    assert nodes == dict.fromkeys(BUCKETS, 0) | {"mix": 4, "drain": 1, "down": 1}


def test_typed_gpus_are_counted_without_sacct(workload):
    parts = ("alloc", "idle", "total", "utilization")
    assert [workload.total(f"slurm_gpus_{part}") for part in parts] == [4, 4, 8, 0.5]


def test_a_job_pending_in_two_partitions_counts_in_both(workload):
    pending = workload.by("slurm_partition_jobs_pending", "partition")
    assert (pending["batch"], pending["debug"]) == (1003, 1)


def test_a_hidden_partition_has_both_its_cpus_and_its_jobs(workload):
    assert workload.total("slurm_partition_cpus_total", partition="gpu-preempt") == 128
    assert workload.total("slurm_account_jobs_running", account="ml") == 2


def test_a_count_of_0_is_there(workload):
    assert workload.total("slurm_partition_jobs_pending", partition="gpu-preempt") == 0
    assert workload.total("slurm_partition_cpus_other", partition="gpu") == 0
    assert workload.total("slurm_account_jobs_suspended", account="ml") == 0


def test_an_account_without_a_factor_has_no_fairshare(workload):
    assert workload.total("slurm_account_fairshare") is None


def test_nested_accounts_have_a_fairshare_and_users_do_not_overwrite_it(profile):
    def share(account, parent, factor, user=None):
        return Share(
            account=account,
            parent=parent,
            user=user,
            partition=None,
            share=1,
            usage=0,
            level=None,
            factor=factor,
        )

    page = profile(
        shares=[share("dept", "root", 0.5), share("lab", "dept", 0.25), share("lab", "lab", 1, "ann")]
    )
    assert page.by("slurm_account_fairshare", "account") == {"dept": 0.5, "lab": 0.25}


def test_a_failed_source_costs_only_its_own_names(profile):
    page = profile(failed=["jobs"], nodes=[node()])
    assert (page.total("slurm_queue_pending"), page.total("slurm_cpus_total")) == (None, 32)


def test_gpu_utilization_is_absent_without_gpus(profile):
    assert profile(nodes=[node()]).total("slurm_gpus_utilization") is None
    assert profile(nodes=[node(gres=(Gres("gpu", "any", 4, 1),))]).total("slurm_gpus_utilization") == 0.25


def test_a_long_node_name_is_whole(profile):
    name = "a-node-name-of-more-than-twenty-letters"
    assert profile(nodes=[node(name)]).by("slurm_node_cpu_total", "node", "status") == {(name, "idle"): 32}


def test_the_backfill_mean_is_never_the_main_schedulers(profile):
    page = profile(diag=Diag(stats={"schedule_cycle_mean": 900}))
    assert page.total("slurm_scheduler_mean_cycle") == 900
    assert page.total("slurm_scheduler_backfill_mean_cycle") is None


@pytest.mark.parametrize(
    ("state", "status", "bucket"),
    [
        ("allocated", "allocated", "alloc"),
        ("allocated+completing", "allocated+", "alloc"),
        ("idle+completing", "completing", "comp"),
        ("mixed+drain", "draining", "drain"),
        ("down+drain+not_responding", "drained*", "drain"),
        ("idle+fail", "fail", "fail"),
        ("idle+maintenance+reserved", "maint", "maint"),
        ("idle+reserved", "reserved", "resv"),
        ("mixed+planned", "mixed-", "mix"),
        # The tool itself counts these nowhere, or as idle.
        ("idle+planned", "planned", "idle"),
        ("idle+blocked", "blocked", "idle"),
        ("idle+reboot_requested", "reboot", "maint"),
        ("idle+drain+invalid_reg", "inval", "down"),
        ("unknown", "unknown", "err"),
        ("idle+not_responding", "idle*", "down"),
        ("idle+cloud+powered_down", "idle~", None),
    ],
)
def test_node_states(profile, state, status, bucket):
    page = profile(nodes=[node(state=state)])
    assert page.by("slurm_node_cpu_total", "status") == {status: 32}
    assert [name for name in BUCKETS if page.total(f"slurm_nodes_{name}")] == ([bucket] if bucket else [])


@pytest.mark.parametrize(
    ("state", "bucket"), [("out_of_memory", "failed"), ("deadline", "timeout"), ("boot_fail", "node_fail")]
)
def test_every_ending_is_counted(profile, state, bucket):
    assert profile(jobs=[job(state=state)]).total(f"slurm_queue_{bucket}") == 1
