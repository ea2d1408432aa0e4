"""How many jobs there are, why they wait, and what they ask for or hold."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Point, Q
from otel_slurm.families.points import by_queue, statistic_points
from otel_slurm.model.jobs import CAUSES, JOB_STATES
from otel_slurm.model.names import ANY
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import (
    Cohort,
    by_pool,
    by_resource,
    count_shapes,
    gpus_by_type,
    jobs_in,
    resource_sizes,
    times_of,
)
from otel_slurm.view.tally import waits_since, weighted_sum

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
    "Resources of unfinished jobs: needed while pending, allocated afterwards. Memory is in bytes.",
)
REQUESTS = family.amount(
    "slurm.job.resource.request.count",
    "{job}",
    (*Q, "state", "resource_type"),
    "Jobs that ask for or hold this resource. Omitted for cpu, memory and node, which every job has.",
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
    "What the jobs that may run in this pool need; whole nodes for those that take them.",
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


@family.reads("jobs", also=("nodes", "partitions"))  # they tell GPUs' types, and what whole nodes have
def count_jobs(context: FamilyContext) -> Iterator[Item]:
    for state in JOB_STATES:
        yield CLUSTER_COUNT, (state,), 0
    for state, cohorts in group_by(context.view.cohorts, attrgetter("state")).items():
        yield CLUSTER_COUNT, (state,), jobs_in(cohorts)
    yield by_queue(context.view.cohorts, _queue_points)


def _queue_points(queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
    for place, alike in group_by(cohorts, attrgetter("pool", "priority_class", "state")).items():
        key, is_finished = (queue, *place), alike[0].spec.finished
        yield COUNT, key, jobs_in(alike)
        for resource, sizes in resource_sizes(alike).items():
            if resource not in _UNIVERSAL:
                yield REQUESTS, (*key, resource), sum(sizes.values())
            if not is_finished:
                yield RESOURCES, (*key, resource), weighted_sum(sizes)
        if not is_finished:
            yield from ((GPUS, (*key, gpu_type), gpus) for gpu_type, gpus in gpus_by_type(alike).items())
    if pending := [cohort for cohort in cohorts if cohort.state == "pending"]:
        yield SHAPES, (queue,), count_shapes(pending)
        why = attrgetter("pool", "priority_class", "spec.reason", "spec.cause")
        yield from ((PENDING, (queue, *key), jobs_in(alike)) for key, alike in group_by(pending, why).items())


@family.reads("jobs", also=("partitions", "nodes"), gives=[POOL_PENDING, DEMAND, GPU_DEMAND])
def measure_demand(context: FamilyContext) -> Iterator[Point]:
    yield from _zeros(context)
    for pool, cause, cohorts in _by_pool_and_cause(context.view.pending):
        yield POOL_PENDING, (pool, cause), jobs_in(cohorts)
        for resource, sizes in resource_sizes(cohorts).items():
            yield DEMAND, (pool, resource, cause), weighted_sum(sizes)
        for gpu_type, gpus in gpus_by_type(cohorts).items():
            yield GPU_DEMAND, (pool, gpu_type, cause), gpus


def _by_pool_and_cause(pending: Iterable[Cohort]) -> Iterator[tuple[str, str, Sequence[Cohort]]]:
    for pool, cohorts in by_pool(pending).items():
        for cause, alike in group_by(cohorts, attrgetter("spec.cause")).items():
            yield pool, cause, alike


def _zeros(context: FamilyContext) -> Iterator[Point]:
    gpu_pools = {pool for node, _ in context.view.alike_nodes if node.gpus for pool in node.partitions}
    for pool in context.view.pools:
        for cause in CAUSES:
            yield POOL_PENDING, (pool, cause), 0
            yield DEMAND, (pool, "cpu", cause), 0
            yield DEMAND, (pool, "memory", cause), 0
            if pool in gpu_pools:
                yield DEMAND, (pool, "gpu", cause), 0
                yield GPU_DEMAND, (pool, ANY, cause), 0


@family.reads("jobs")
def measure_waits(context: FamilyContext) -> Iterator[Point]:
    for pool, cause, waiting in _by_pool_and_cause(c for c in context.view.pending if c.spec.waits_for_room):
        for resource, cohorts in by_resource(waiting):
            waits = waits_since(times_of(cohorts, "eligible"), context.view.now)
            yield from statistic_points(WAIT, (pool, cause, resource), waits)
