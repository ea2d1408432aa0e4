"""How many jobs there are, why they wait, and what they ask for or hold."""

from collections.abc import Iterator

from otel_slurm.engine.cohorts import Cohort, resource_kinds
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.job_tallies import Entry, Tallies, breakdown, sum_points
from otel_slurm.engine.spec import Item, Point, Q
from otel_slurm.engine.tally import statistic_points, waits_since
from otel_slurm.model.jobs import CAUSES, JOB_STATES
from otel_slurm.model.names import ANY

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
    for state, tallies in context.tallied(_jobs_by_state).items():
        yield from sum_points(state, tallies)
    yield breakdown(context.tallied(_jobs_by_queue), _queue_points, COUNT)


def _jobs_by_state(cohort: Cohort) -> Iterator[Entry]:
    yield cohort.spec.state, CLUSTER_COUNT, (), cohort.tasks


def _jobs_by_queue(cohort: Cohort) -> Iterator[Entry]:
    spec, queue, tasks = cohort.spec, cohort.queue, cohort.tasks
    key = (cohort.pool, cohort.priority_class, spec.state)
    yield queue, COUNT, key, tasks
    for resource in spec.resources:
        if resource not in _UNIVERSAL:
            yield queue, REQUESTS, (*key, resource), tasks
    if spec.finished:
        return
    for resource, amount in spec.resources.items():
        yield queue, RESOURCES, (*key, resource), amount * tasks
    for gpu_type, gpus in spec.gpus.items():
        yield queue, GPUS, (*key, gpu_type), gpus * tasks
    if spec.state == "pending":
        yield queue, PENDING, (cohort.pool, cohort.priority_class, spec.reason, spec.cause), tasks
        yield queue, SHAPES, cohort.shape(), len(cohort.jobs)


def _queue_points(queue: str, tallies: Tallies) -> Iterator[Point]:
    sums = dict(tallies)
    if shapes := sums.pop(SHAPES, None):
        yield SHAPES, (queue,), len(shapes)
    yield from sum_points(queue, sums)


@family.reads("jobs", also=("partitions", "nodes"), gives=[POOL_PENDING, DEMAND, GPU_DEMAND])
def measure_demand(context: FamilyContext) -> Iterator[Point]:
    yield from _zeros(context)
    for pool, tallies in context.tallied(_demand_by_pool).items():
        yield from sum_points(pool, tallies)


def _demand_by_pool(cohort: Cohort) -> Iterator[Entry]:
    spec, tasks = cohort.spec, cohort.tasks
    if spec.state != "pending":
        return
    for pool in cohort.pools:
        yield pool, POOL_PENDING, (spec.cause,), tasks
        there = spec.in_pool(pool)
        for resource, amount in there.resources.items():
            yield pool, DEMAND, (resource, spec.cause), amount * tasks
        for gpu_type, gpus in there.gpus.items():
            yield pool, GPU_DEMAND, (gpu_type, spec.cause), gpus * tasks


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
    for pool, tallies in context.tallied(_eligible_times_by_pool).items():
        for key, times in tallies.items():
            yield from statistic_points(WAIT, (pool, *key), waits_since(times, context.now))


def _eligible_times_by_pool(cohort: Cohort) -> Iterator[Entry]:
    if cohort.spec.waits_for_room:
        for time, jobs in cohort.times("eligible"):
            for pool in cohort.pools:
                for resource in resource_kinds(cohort):
                    yield pool, (cohort.spec.cause, resource), time, jobs
