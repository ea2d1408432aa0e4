"""The ubccr profile keeps that tool's definitions, and avoids its bugs."""

import pytest

from otel_slurm.model.cluster import License
from otel_slurm.model.nodes import Gres
from otel_slurm.model.scheduler import Diag, RpcTotal
from tests.support.agent import RECORDINGS
from tests.support.readings import NOW, Families, job, node, replay

GPU_JOB = {"resources": {"cpu": 1, "gpu": 1}, "gpus": {"any": 1}}


@pytest.fixture
def profile():
    return Families(profiles=["ubccr"], disable=["native"])


@pytest.fixture(scope="module", params=["22.05-commands", "26.05-commands", "26.05-v0.0.44"])
def workload(request):
    return replay(RECORDINGS / f"{request.param}.zip", profiles=["ubccr"], disable=["native"])


def by_partition(page, name):
    return {partition: value for partition, value in page.by(name, "partition").items() if value}


def test_a_pending_array_counts_once(workload):
    assert [workload.total(f"slurm_queue_{part}") for part in ("pending", "running", "total")] == [6, 7, 17]
    assert by_partition(workload, "slurm_partition_jobs_pending") == {"batch": 4, "debug": 1, "gpu": 2}
    assert [workload.total(f"slurm_gres_gpu_{part}") for part in ("pending", "running", "total")] == [2, 2, 5]


def test_a_node_counts_under_each_state_and_flag(workload):
    nodes = {
        part: workload.total(f"slurm_nodes_{part}") for part in ("mix", "drain", "down", "idle", "total")
    }
    assert nodes == {"mix": 5, "drain": 1, "down": 1, "idle": 1, "total": 7}
    assert [workload.total(f"slurm_cpus_{part}") for part in ("alloc", "idle", "other")] == [47, 161, 56]
    assert workload.total("slurm_node_down", node="cpu04", reason="no power") == 1


def test_running_is_not_the_pending_count(workload):
    running = by_partition(workload, "slurm_partition_jobs_running")
    assert running == {"batch": 2, "debug": 3, "gpu": 1, "gpu-preempt": 1}


def test_cancelled_is_not_the_suspended_count(workload):
    assert by_partition(workload, "slurm_partition_jobs_cancelled") == {"gpu": 1}
    assert by_partition(workload, "slurm_partition_jobs_suspended") == {"batch": 1}


def test_free_licences_are_not_0(workload):
    assert workload.by("slurm_license_free", "license", remote="false") == {"matlab": 6, "ansys": 4}


def test_the_longest_backfill_cycle_is_not_0(profile):
    page = profile(diag=Diag(stats={"bf_cycle_max": 2_500_000}))
    assert page.total("slurm_scheduler_backfill_max_cycle_seconds") == 2.5


def test_a_gpu_job_whose_node_failed_is_not_failed(profile):
    page = profile(jobs=[job(state="node_fail", **GPU_JOB)])
    for prefix in ("slurm_gres_gpu", "slurm_partition_jobs_gres_gpu"):
        assert (page.total(f"{prefix}_node_fail"), page.total(f"{prefix}_failed")) == (1, 0)


@pytest.mark.parametrize(
    ("state", "bucket"),
    [
        ("configuring", "configuring"),
        ("out_of_memory", "failed"),
        ("deadline", "timeout"),
        ("boot_fail", "node_fail"),
    ],
)
def test_every_state_has_its_bucket(profile, state, bucket):
    page = profile(jobs=[job(state=state)])
    assert (page.total(f"slurm_queue_{bucket}"), page.total("slurm_queue_running")) == (1, 0)


def test_a_failed_source_is_absent_and_not_0(profile):
    page = profile(failed=["jobs"], nodes=[node()])
    assert page.total("slurm_queue_pending") is None
    errors = page.by("slurm_exporter_collect_error", "collector")
    assert {collector for collector, failed in errors.items() if failed} == {"jobs", "partition_jobs"}


def test_flags_without_a_bucket_do_not_make_a_node_unknown(profile):
    page = profile(nodes=[node(state="idle+cloud+powered_down"), node("n2", "unknown+not_responding")])
    assert page.total("slurm_nodes_unknown") == 1


def test_gpus_of_a_drained_node_are_not_idle(profile):
    page = profile(nodes=[node(state="mixed+drain", gres=(Gres("gpu", "a100", 4, 1),))])
    assert [page.total(f"slurm_gpus_{part}") for part in ("alloc", "idle", "total")] == [1, 0, 4]


def test_an_excluded_partition_has_no_series():
    profile = Families(profiles=["ubccr"], disable=["native"], exclude_pools=["test*"])
    page = profile(nodes=[node(partitions=("batch", "testing"))], jobs=[job(partitions=("testing",))])
    assert {labels["partition"] for _, labels, _ in page.samples if "partition" in labels} == {"batch"}


def test_waits_weigh_an_array_as_one_job(profile):
    page = profile(
        jobs=[
            job(1, submit=NOW - 10, start=NOW + 40),
            job(2, submit=NOW - 20),
            job(3, submit=NOW - 90, tasks=1000, array_id=3, reason="JobHeldUser"),
        ]
    )
    assert page.total("slurm_queue_median_wait_time_seconds") == 20
    assert page.total("slurm_queue_average_wait_time_seconds") == 40
    waits = page.by("slurm_partition_jobs_median_wait_time_seconds", "reason")
    assert waits == {"": 0, "Priority": 15, "JobHeldUser": 90}
    # Slurm has no estimate for the held array.
    assert page.by("slurm_partition_jobs_median_start_time_seconds", "reason") == {"": 0, "Priority": 40}


def test_a_reserved_count_that_slurm_does_not_give_is_absent(profile):
    page = profile(licenses=[License("matlab", 10, 4, 6, None, False)])
    assert (page.total("slurm_license_total"), page.total("slurm_license_reserved")) == (10, None)


def test_rpc_times_are_seconds(profile):
    page = profile(diag=Diag(rpcs={"REQUEST_PING": RpcTotal(4, 2_000_000)}))
    parts = ("count", "time_total_seconds", "time_avg_seconds")
    assert [page.total(f"slurm_rpc_stats_{part}", operation="REQUEST_PING") for part in parts] == [4, 2, 0.5]
