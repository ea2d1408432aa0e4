"""Sums that hold for any cluster."""

import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_slurm.model.jobs import CAUSES, JOB_STATES
from otel_slurm.slurm.formats.gres import node_gres
from otel_slurm.slurm.formats.tres import Request, job_resources
from tests.support.readings import GIB, NOW, Families, job, node

POOLS = ("a", "b", "c")
TYPES = ("", ":a100", ":1g.10gb")
BASES = ("idle", "mixed", "allocated", "down", "error", "unknown", "new")
FLAGS = (
    *("drain", "fail", "maintenance", "reserved", "completing", "not_responding"),
    *("powered_down", "powering_down", "powering_up", "invalid_reg", "new"),
)
small = st.integers(0, 8)
by_type = st.dictionaries(st.sampled_from(TYPES), small)


def pools(least):
    return st.lists(st.sampled_from(POOLS), min_size=least, unique=True).map(tuple)


@st.composite
def any_node(draw):
    """With what it has configured. Its use may contradict that, as while slurm.conf is being changed."""
    gpus, used, shards = draw(by_type), draw(by_type), draw(small)
    cpus, memory = draw(st.integers(1, 8)), draw(st.integers(1, 8)) * GIB
    detail = draw(st.sampled_from(["", "(IDX:0)", "(1/4,-/4,0/4)"]))
    made = node(
        state="+".join([draw(st.sampled_from(BASES)), *draw(st.lists(st.sampled_from(FLAGS), max_size=2))]),
        partitions=draw(pools(0)),
        cpus=cpus,
        allocated_cpus=draw(small),
        system_cpus=draw(st.integers(0, 2)),
        memory=memory,
        allocated_memory=draw(small) * GIB,
        system_memory=draw(st.integers(0, 2)) * GIB,
        gres=node_gres(
            ",".join([*(f"gpu{kind}:{n}" for kind, n in gpus.items()), f"shard:{shards}"]),
            ",".join([*(f"gpu{kind}:{n}" for kind, n in used.items()), f"shard:{draw(small)}{detail}"]),
            f"gres/shard={draw(small)}",
        ),
    )
    return made, {"cpu": cpus, "memory": memory, "gpu": sum(gpus.values()), "shard": shards}


@st.composite
def any_job(draw, states=JOB_STATES):
    """The TRES string and the request need not agree on the GPUs."""
    tres = "".join(f",gres/gpu{kind}={n}" for kind, n in draw(by_type).items())
    asked = ",".join(f"gres/gpu{kind}:{n}" for kind, n in draw(by_type).items())
    resources = job_resources(Request(f"cpu={draw(st.integers(1, 64))}{tres}", per_node=asked, nodes=2))
    return job(
        state=draw(st.sampled_from(states)),
        tasks=draw(st.integers(1, 30)),
        submit=NOW - draw(st.integers(0, 10**6)),
        account=draw(st.sampled_from("uvwxyz")),
        partitions=draw(pools(1)),
        cause=draw(st.sampled_from(CAUSES)),
        resources=resources.amounts,
        gpus=resources.gpus,
    )


def configured(pairs):
    totals = {name: sum(amounts[name] for _, amounts in pairs) for name in ("cpu", "memory", "gpu", "shard")}
    return {name: total for name, total in totals.items() if total}


@settings(max_examples=150)
@given(st.lists(any_node(), max_size=5))
def test_states_sum_to_the_nodes_and_to_what_they_have(pairs):
    page = Families()(nodes=[made for made, _ in pairs])
    assert all(value >= 0 for _, _, value in page.samples)
    assert page.total("slurm_cluster_node_count") == len(pairs)
    assert page.by("slurm_cluster_resource_amount", "resource_type") == configured(pairs)
    gpus = page.by("slurm_cluster_resource_amount", "state", resource_type="gpu")
    assert page.by("slurm_cluster_gpu_amount", "state") == gpus
    for pool in POOLS:
        members = [pair for pair in pairs if pool in pair[0].partitions]
        assert page.total("slurm_pool_node_count", pool=pool) == (len(members) or None)
        assert page.by("slurm_pool_resource_amount", "resource_type", pool=pool) == configured(members)
        assert page.total("slurm_pool_gpu_amount", pool=pool) == configured(members).get("gpu")


@settings(max_examples=60)
@given(st.lists(any_job((*JOB_STATES, "new")), max_size=10))
def test_jobs_sum_to_the_clusters_count_and_gpu_types_to_the_gpus(jobs):
    page = Families()(jobs=jobs)
    in_cluster = page.by("slurm_cluster_job_count", "state")
    assert page.by("slurm_job_count", "state") == {state: n for state, n in in_cluster.items() if n}
    assert sum(in_cluster.values()) == sum(record.tasks for record in jobs)
    assert (page.total("slurm_job_pending_count") or 0) == in_cluster["pending"]
    key = ("queue", "pool", "state")
    gpus = page.by("slurm_job_resource_amount", *key, resource_type="gpu")
    assert page.by("slurm_job_gpu_amount", *key) == gpus


def described(values):
    found = (min(values), statistics.median(values), statistics.mean(values), max(values))
    return pytest.approx(dict(zip(("min", "median", "mean", "max"), found, strict=True)))


@settings(max_examples=60)
@given(st.lists(any_job(["pending"]), min_size=1, max_size=10))
def test_weighted_statistics_are_those_of_the_expanded_list(jobs):
    page = Families()(jobs=jobs)
    tasks = [record for record in jobs for _ in range(record.tasks)]
    ages = page.by("slurm_cluster_pending_age_seconds", "statistic", resource_type="cpu")
    assert ages == described([NOW - task.submit for task in tasks])
    for queue, pool in {(record.spec.account, record.spec.partitions[0]) for record in jobs}:
        own = [task for task in tasks if (task.spec.account, task.spec.partitions[0]) == (queue, pool)]
        sizes = page.by("slurm_job_resource_size", "statistic", queue=queue, pool=pool, resource_type="cpu")
        assert sizes == described([task.spec.resources["cpu"] for task in own])
        for bound, count in page.by("slurm_job_pending_age_bucket", "le", queue=queue, pool=pool).items():
            assert count == sum(NOW - task.submit <= float(bound) for task in own)
