"""Each account's totals."""

from tests.support.readings import GIB, NOW, Families, job

WITH_GPUS = {"resources": {"cpu": 8, "memory": 4 * GIB, "node": 1, "gpu": 2}, "gpus": {"a100": 2}}


def test_an_account_is_summed_over_its_pools_and_only_for_pending_and_running_jobs():
    page = Families()(
        jobs=[
            job(1, tasks=10),
            job(2, partitions=("gpu", "batch"), **WITH_GPUS),
            job(3, "running", partitions=("gpu",), qos=("high",), **WITH_GPUS),
            job(4, "completed"),
            job(5, "suspended"),
            job(6, "running", account="chem"),
        ]
    )
    assert page.by("slurm_queue_job_count", "queue", "state") == {
        ("physics", "pending"): 11,
        ("physics", "running"): 1,
        ("chem", "running"): 1,
    }
    assert page.by("slurm_queue_resource_amount", "state", "resource_type", queue="physics") == {
        ("pending", "cpu"): 18,
        ("pending", "memory"): 14 * GIB,
        ("pending", "gpu"): 2,
        ("running", "cpu"): 8,
        ("running", "memory"): 4 * GIB,
        ("running", "gpu"): 2,
    }


def test_the_longest_wait_is_of_eligible_jobs_that_wait_for_capacity_or_a_limit():
    page = Families()(
        jobs=[
            job(1, eligible=NOW - 30),
            job(2, eligible=NOW - 70, cause="limit", partitions=("gpu",)),
            job(3, eligible=NOW - 900, cause="held"),
            job(4, "running", eligible=NOW - 900),
            job(5, account="chem", eligible=NOW + 60),
            job(6, account="ml", eligible=None),
        ]
    )
    assert page.by("slurm_queue_wait_age_seconds", "queue") == {"physics": 70}
