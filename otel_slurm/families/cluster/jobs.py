"""How many jobs there are, why they wait, and what they ask for or hold."""

from collections.abc import Iterator, Sequence

from otel_slurm.engine.cohorts import Cohort, by_queue, by_resource, count_shapes, resource_sizes
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Item, Point, Q
from otel_slurm.engine.tally import merged, statistic_points, weighted_sum
from otel_slurm.model.jobs import CAUSES, JOB_STATES
from otel_slurm.model.names import ANY
from otel_slurm.support.grouping import group_by

family = Family("jobs", "Jobs, their resources, and why they wait.")

COUNT = family.amount(
    "slurm.job.count",
    "{job}",
    (*Q, "state"),
    "Jobs that the controller holds; finished ones until MinJobAge.",
)
PENDING = family.amount(
    "slurm.job.pending.count", "{job}", (*Q, "reason", "cause"), "Pending jobs, by why they wait."
)
RESOURCES = family.amount(
    "slurm.job.resource.amount",
    "",
    (*Q, "state", "resource_type"),
    "Resources of unfinished jobs: requested while pending, allocated afterwards. Memory is in bytes.",
)
REQUESTS = family.amount(
    "slurm.job.resource.request.count",
    "{job}",
    (*Q, "state", "resource_type"),
    "Jobs that have this resource; not for cpu, memory and node, which all have.",
)
GPUS = family.amount(
    "slurm.job.gpu.amount", "{gpu}", (*Q, "state", "gpu_type"), "GPUs of unfinished jobs, by type."
)
SHAPES = family.amount(
    "slurm.job.shape.count",
    "{shape}",
    ("queue",),
    "Distinct pending requests: partitions, QOS, resources, constraints and reservation.",
)
CLUSTER_COUNT = family.amount(
    "slurm.cluster.job.count", "{job}", ("state",), "Jobs in each state, with zeros."
)
POOL_PENDING = family.amount(
    "slurm.pool.pending.count", "{job}", ("pool", "cause"), "Pending jobs that may run in this pool."
)
DEMAND = family.amount(
    "slurm.pool.demand",
    "",
    ("pool", "resource_type", "cause"),
    "What the jobs that may run in this pool ask for.",
)
GPU_DEMAND = family.amount(
    "slurm.pool.gpu.demand",
    "{gpu}",
    ("pool", "gpu_type", "cause"),
    "The GPUs that the jobs that may run in this pool ask for, by type.",
)
WAIT = family.gauge(
    "slurm.pool.wait.age",
    "s",
    ("pool", "cause", "resource_type", "statistic"),
    "How long jobs that wait for capacity or a limit have been eligible: all jobs (cpu) and GPU jobs (gpu).",
)

_UNIVERSAL = ("cpu", "memory", "node")


@family.reads("jobs", also=("nodes",))  # a GPU's type may be known only from its node
def count_jobs(context: FamilyContext) -> Iterator[Item]:
    for state in JOB_STATES:
        yield CLUSTER_COUNT, (state,), 0
    for cohort in context.cohorts:
        yield CLUSTER_COUNT, (cohort.spec.state,), cohort.tasks
    yield by_queue(context.cohorts, _queue_points)


def _queue_points(queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
    for key, alike in group_by(cohorts, lambda c: (queue, c.pool, c.priority_class, c.spec.state)).items():
        finished = alike[0].spec.finished
        yield COUNT, key, sum(cohort.tasks for cohort in alike)
        for resource, sizes in resource_sizes(alike).items():
            if resource not in _UNIVERSAL:
                yield REQUESTS, (*key, resource), sum(sizes.values())
            if not finished:
                yield RESOURCES, (*key, resource), weighted_sum(sizes)
        if finished:
            continue
        for cohort in alike:
            if cohort.spec.state == "pending":
                yield PENDING, (*key[:-1], cohort.spec.reason, cohort.spec.cause), cohort.tasks
            for gpu_type, gpus in cohort.spec.gpus.items():
                yield GPUS, (*key, gpu_type), gpus * cohort.tasks
    if shapes := count_shapes(cohorts):
        yield SHAPES, (queue,), shapes


@family.reads("jobs", also=("partitions",), gives=[POOL_PENDING, DEMAND, GPU_DEMAND])
def measure_demand(context: FamilyContext) -> Iterator[Point]:
    yield from _zeros(context)
    for (pools, cause), cohorts in group_by(context.pending, lambda c: (c.pools, c.spec.cause)).items():
        sizes = resource_sizes(cohorts)
        for pool in pools:
            yield POOL_PENDING, (pool, cause), sum(cohort.tasks for cohort in cohorts)
            for resource, tally in sizes.items():
                yield DEMAND, (pool, resource, cause), weighted_sum(tally)
            for cohort in cohorts:
                for gpu_type, gpus in cohort.spec.gpus.items():
                    yield GPU_DEMAND, (pool, gpu_type, cause), gpus * cohort.tasks


def _zeros(context: FamilyContext) -> Iterator[Point]:
    gpu_pools = {pool for node, _ in context.alike_nodes if node.gpus for pool in node.partitions}
    for pool in context.pools:
        for cause in CAUSES:
            yield POOL_PENDING, (pool, cause), 0
            yield DEMAND, (pool, "cpu", cause), 0
            yield DEMAND, (pool, "memory", cause), 0
            if pool in gpu_pools:
                yield DEMAND, (pool, "gpu", cause), 0
                yield GPU_DEMAND, (pool, ANY, cause), 0


@family.reads("jobs")
def measure_waits(context: FamilyContext) -> Iterator[Point]:
    waiting = [cohort for cohort in context.pending if cohort.spec.cause in ("capacity", "limit")]
    waits = {cohort: cohort.waits() for cohort in waiting}
    in_pools = ((pool, cohort) for cohort in waiting for pool in cohort.pools)
    for key, pairs in group_by(in_pools, lambda pair: (pair[0], pair[1].spec.cause)).items():
        for resource, cohorts in by_resource([cohort for _, cohort in pairs]):
            yield from statistic_points(WAIT, (*key, resource), merged(waits[cohort] for cohort in cohorts))
