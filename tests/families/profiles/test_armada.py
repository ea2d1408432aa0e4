"""The armada profile, against values worked out from the jobs of tests/support/workload.py."""

import pytest

from otel_slurm.model.accounts import Share
from tests.support.agent import RECORDINGS
from tests.support.readings import GIB, NOW, Families, job, node, replay

P = ("queue", "pool", "priorityClass")
BOUNDS = ("60", "600", "1800", "3600", "10800", "43200", "86400", "172800", "604800", "+Inf")
PENDING = {
    ("physics", "batch", "normal"): 2,
    ("physics", "debug", "normal"): 1,
    ("physics", "gpu", "normal"): 1,
    ("chem", "batch", "normal"): 1001,
    ("ml", "gpu", "high"): 1,
}
RUNNING = {
    ("physics", "batch", "normal"): 1,
    ("physics", "batch", "high"): 1,
    ("chem", "debug", "normal"): 3,
    ("ml", "gpu", "high"): 1,
    ("ml", "gpu-preempt", "low"): 1,
}


@pytest.fixture(scope="module", params=["22.05-commands", "24.11-v0.0.42", "26.05-commands", "26.05-v0.0.45"])
def page(request):
    settings = {"profiles": ["armada"], "disable": ["native"], "node_types": ["epyc", "nvlink"]}
    return replay(RECORDINGS / f"{request.param}.zip", **settings)


def spread(page, name, **labels):
    return [page.total(f"{name}_{statistic}", **labels) for statistic in ("min", "median", "max")]


def test_queues(page):
    assert page.by("armada_queue_size", "queue") == {"physics": 3, "chem": 1001, "ml": 1}
    assert page.by("armada_queue_distinct_scheduling_keys", "queue") == {"physics": 3, "chem": 2, "ml": 1}
    # The user root holds one more share beside the accounts.
    priorities = {"physics": 101 / 30, "chem": 101 / 30, "ml": 101 / 40}
    assert page.by("armada_queue_priority", "queue") == pytest.approx(priorities, rel=1e-5)
    assert all(labels.get("queue") == labels.get("queueName") for _, labels, _ in page.samples)


def test_a_job_pending_in_two_pools_asks_in_full_in_both(page):
    assert page.by("armada_queue_resource_queued", *P, resourceType="cpu") == {
        ("physics", "batch", "normal"): 4 + 32,
        ("physics", "debug", "normal"): 32,
        ("physics", "gpu", "normal"): 4,
        ("chem", "batch", "normal"): 2001,
        ("ml", "gpu", "high"): 8,
    }
    assert page.by("armada_queue_resource_queued_count", *P, resourceType="cpu") == PENDING
    memory = page.by("armada_queue_resource_queued", "pool", queue="physics", resourceType="memory")
    assert memory == {"batch": 14 * GIB, "debug": 10 * GIB, "gpu": 16 * GIB}
    assert page.by("armada_queue_resource_queued", "queue", resourceType="gpu") == {"physics": 8, "ml": 2}


def test_the_sizes_of_requests_are_weighted_by_array_tasks(page):
    name = "armada_queue_resource_queued"
    assert spread(page, name, queue="physics", pool="batch", resourceType="cpu") == [4, 18, 32]
    assert spread(page, name, queue="chem", resourceType="cpu") == [1, 2, 2]


def test_allocations(page):
    assert page.by("armada_queue_resource_allocated", *P, "nodeType", resourceType="cpu") == {
        ("physics", "batch", "normal", "epyc"): 16,
        ("physics", "batch", "high", "epyc"): 16,
        ("chem", "batch", "normal", "epyc"): 2,  # suspended
        ("chem", "debug", "normal", "epyc"): 3,
        ("ml", "gpu", "high", "nvlink"): 8,
        ("ml", "gpu-preempt", "low", "nvlink"): 4,
    }
    assert page.by("armada_queue_resource_allocated", "pool", resourceType="gpu") == {
        "gpu": 3,
        "gpu-preempt": 1,
    }
    sizes = spread(page, "armada_queue_resource_allocated", pool="debug", resourceType="memory")
    assert sizes == [1500 * 2**20] * 3
    assert page.by("armada_queue_leased_pod_count", "queue", "phase") == {
        ("physics", "Running"): 2,
        ("chem", "Running"): 3,
        ("chem", "Suspended"): 1,
        ("ml", "Running"): 2,
    }
    assert page.total("armada_queue_resource_used") is None


def test_capacity_is_available_while_in_use_but_not_on_faulty_nodes(page):
    cpus = {
        ("batch", "epyc"): 128,
        ("debug", "epyc"): 64,
        ("gpu", "nvlink"): 128,
        ("gpu-preempt", "nvlink"): 128,
    }
    assert page.by("armada_cluster_capacity", "pool", "nodeType", resourceType="cpu") == cpus
    available = page.by("armada_cluster_available_capacity", "pool", "nodeType", resourceType="cpu")
    assert available == cpus | {("batch", "epyc"): 64}
    assert page.by("armada_cluster_available_capacity", "resourceType", pool="gpu") == {
        "nodes": 2,
        "cpu": 128,
        "memory": 1024 * GIB,
        "gpu": 8,
    }


@pytest.mark.parametrize(("name", "jobs"), [("queued", PENDING), ("run_time", RUNNING)])
def test_the_histograms_hold_the_jobs(page, name, jobs):
    assert page.by(f"armada_job_{name}_seconds_count", *P) == jobs
    for bound in BOUNDS[3:]:  # each recording was made within the hour of its workload
        assert page.by(f"armada_job_{name}_seconds_bucket", *P, le=bound) == jobs


def test_bucket_bounds_are_inclusive():
    ages = {60: 1, 61: 10, 3600: 100, 604801: 1000}  # to tasks
    jobs = [job(age, submit=NOW - age, tasks=tasks, partitions=("a", "b")) for age, tasks in ages.items()]
    page = Families(profiles=["armada"])(jobs=jobs)
    for pool in "ab":
        buckets = page.by("armada_job_queued_seconds_bucket", "le", pool=pool)
        assert buckets == dict(zip(BOUNDS, (1, 11, 11, 111, 111, 111, 111, 111, 111, 1111), strict=True))
        assert page.total("armada_job_queued_seconds_sum", pool=pool) == 60 + 610 + 360_000 + 604_801_000
        assert spread(page, "armada_job_queued_seconds", pool=pool) == [60, 604801, 604801]
    assert page.total("armada_queue_size") == 1111


def test_a_configuring_job_is_a_pending_pod():
    page = Families(profiles=["armada"])(jobs=[job(state="configuring")], nodes=[node()])
    assert page.by("armada_queue_leased_pod_count", "phase") == {"Pending": 1}
    assert (page.total("armada_queue_size"), page.total("armada_job_run_time_seconds_sum")) == (0, 50)


@pytest.mark.parametrize(
    ("queue", "sizes", "priorities"),
    [("account", {"physics": 1, "idle": 0}, {"idle": 4}), ("user", {"ann": 1}, {})],
)
def test_an_account_without_jobs_is_a_queue_only_where_queues_are_accounts(queue, sizes, priorities):
    share = Share(
        account="idle", parent="root", user=None, partition=None, share=0.25, usage=0, level=None, factor=None
    )
    page = Families(profiles=["armada"], queue=queue)(jobs=[job()], shares=[share])
    assert page.by("armada_queue_size", "queue") == sizes
    assert page.by("armada_queue_priority", "queue") == priorities
