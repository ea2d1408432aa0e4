"""The settings that decide attributes, or leave things out, on the recorded workload."""

import pytest

from tests.support.agent import RECORDINGS
from tests.support.readings import replay


def workload(**settings):
    everything = {"enable": ["users", "nodes", "job_detail"], "profiles": ["vpenso", "armada"]}
    return replay(RECORDINGS / "26.05-commands.zip", **everything, **settings)


def values_of(page, *names):
    return {labels[name] for _, labels, _ in page.samples for name in names if name in labels}


@pytest.mark.parametrize(
    ("queue", "running"),
    [
        ("account", {"physics": 2, "chem": 3, "ml": 2}),
        ("partition", {"batch": 2, "debug": 3, "gpu": 1, "gpu-preempt": 1}),
        ("user", {"daemon": 2, "bin": 3, "games": 1, "man": 1}),
    ],
)
def test_queue(queue, running):
    page = workload(queue=queue)
    assert page.by("slurm_job_count", "queue", state="running") == running
    assert page.by("armada_queue_leased_pod_count", "queueName", phase="Running") == running
    assert page.by("slurm_job_detail_resource_amount", "queue", resource_type="cpu").keys() == running.keys()
    assert page.total("slurm_job_count") == 1016
    # These are of accounts, whatever a queue is.
    assert page.by("slurm_queue_limit", "queue") == {"ml": 8}
    assert page.by("slurm_account_jobs_running", "account") == {"physics": 2, "chem": 3, "ml": 2}


def test_node_types():
    page = workload(node_types=["nvlink", "absent"])
    assert page.by("slurm_node_info", "node_type") == {"nvlink": 2, "default": 5}
    assert page.by("slurm_pool_node_count", "node_type", pool="gpu") == {"nvlink": 2}
    allocated = page.by("armada_queue_resource_allocated", "nodeType", resourceType="cpu")
    assert allocated == {"nvlink": 12, "default": 37}


def test_exclude_pools():
    page = workload(exclude_pools=["gpu*", "batch"])
    assert values_of(page, "pool", "partition", "pools") == {"debug", "none"}
    assert values_of(page, "node") == {"cpu01", "cpu02", "spare"}
    # The job that is pending in batch and debug stays.
    assert page.by("slurm_job_count", "state") == {"running": 3, "pending": 1}
    assert page.by("slurm_user_job_count", "user") == {"bin": 3, "daemon": 1}


def test_exclude_queues():
    page = workload(exclude_queues=["m?", "chem"])
    assert values_of(page, "queue", "queueName", "account") == {"physics", "root"}
    assert page.total("slurm_cluster_job_count") == 7
    assert page.total("slurm_cluster_resource_amount", resource_type="cpu", state="allocated") == 47


def test_exclude_queues_names_what_a_queue_is():
    page = workload(queue="user", exclude_queues=["bin", "ml"])
    assert set(page.by("slurm_job_count", "queue")) == {"daemon", "games", "man"}
    assert page.by("slurm_queue_limit", "queue") == {"ml": 8}
    sharing = page.by("slurm_user_share_ratio", "user")
    assert "daemon" in sharing and "bin" not in sharing
