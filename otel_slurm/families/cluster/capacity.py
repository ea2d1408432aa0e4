"""What the nodes offer, and how much of it a job could have now."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Point
from otel_slurm.model.node_states import NODE_STATES, RESOURCE_STATES, node_state, resource_states
from otel_slurm.support.grouping import group_by

family = Family("capacity", "Nodes and their resources by state, and the pools' settings.")

CLUSTER_RESOURCES = family.amount(
    "slurm.cluster.resource.amount",
    "",
    ("resource_type", "state"),
    "Resources by state; the states sum to what is configured. Memory is in bytes.",
)
POOL_RESOURCES = family.amount(
    "slurm.pool.resource.amount",
    "",
    ("pool", "node_type", "resource_type", "state"),
    "Resources of a pool's nodes by state, whichever pool's job holds them. Memory is in bytes.",
)
CLUSTER_GPUS = family.amount(
    "slurm.cluster.gpu.amount", "{gpu}", ("gpu_type", "state"), "GPUs by type and state."
)
POOL_GPUS = family.amount(
    "slurm.pool.gpu.amount",
    "{gpu}",
    ("pool", "gpu_type", "state"),
    "GPUs of a pool's nodes by type and state.",
)
CLUSTER_NODES = family.amount("slurm.cluster.node.count", "{node}", ("state",), "Nodes, each in one state.")
POOL_NODES = family.amount(
    "slurm.pool.node.count", "{node}", ("pool", "node_type", "state"), "A pool's nodes, each in one state."
)
FLAGS = family.amount(
    "slurm.cluster.node.flag.count", "{node}", ("flag",), "Nodes with each of Slurm's state flags."
)
SIZES = family.amount("slurm.cluster.node.size.count", "{node}", ("cpus",), "Nodes by their number of CPUs.")
STATUS = family.amount(
    "slurm.pool.status", "", ("pool", "state"), "1 for the partition's state, 0 for the others."
)
TIME_LIMIT = family.gauge(
    "slurm.pool.time.limit", "s", ("pool", "kind"), "The max and default time limit; absent if unlimited."
)
JOB_LIMIT = family.gauge(
    "slurm.cluster.job.limit", "{job}", (), "MaxJobCount: submissions fail at this many jobs."
)
INFO = family.gauge("slurm.cluster.info", "", ("version",), "1, with Slurm's version.")

_POOL_STATES = ("up", "down", "drain", "inactive")


@family.reads("nodes")
def count_nodes(context: FamilyContext) -> Iterator[Point]:
    for state in NODE_STATES:
        yield CLUSTER_NODES, (state,), 0
    typed_pools = set(_empty_pools(context))
    for node, count in context.alike_nodes:
        state = node_state(node)
        yield CLUSTER_NODES, (state,), count
        yield SIZES, (str(node.cpus),), count
        for flag in node.flags:
            yield FLAGS, (flag,), count
        for pool in node.partitions:
            typed_pool = (pool, context.settings.node_type(node.features))
            typed_pools.add(typed_pool)
            yield POOL_NODES, (*typed_pool, state), count
    for typed_pool in sorted(typed_pools):
        for state in NODE_STATES:
            yield POOL_NODES, (*typed_pool, state), 0


def _empty_pools(context: FamilyContext) -> list[tuple[str, str]]:
    with_nodes = {pool for node, _ in context.alike_nodes for pool in node.partitions}
    listed = context.settings.pools(tuple(pool.name for pool in context.snapshot.partitions))
    return [(pool, context.settings.node_type(())) for pool in listed if pool not in with_nodes]


@family.reads("nodes")
def measure_resources(context: FamilyContext) -> Iterator[Point]:
    for typed_pool, resource, state in product(_empty_pools(context), ("cpu", "memory"), RESOURCE_STATES):
        yield POOL_RESOURCES, (*typed_pool, resource, state), 0
    for (pools, features), nodes in group_by(
        context.alike_nodes, lambda n: (n[0].partitions, n[0].features)
    ).items():
        node_type = context.settings.node_type(features)
        totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for node, count in nodes:
            for resource, device_type, amounts in resource_states(node):
                total = totals[resource, device_type]
                for state, amount in amounts.items():
                    total[state] += amount * count
        for (resource, device_type), total in totals.items():
            for state, amount in total.items():
                yield CLUSTER_RESOURCES, (resource, state), amount
                yield from ((POOL_RESOURCES, (pool, node_type, resource, state), amount) for pool in pools)
                if resource == "gpu":
                    yield CLUSTER_GPUS, (device_type, state), amount
                    yield from ((POOL_GPUS, (pool, device_type, state), amount) for pool in pools)


@family.reads("partitions")
def describe_pools(context: FamilyContext) -> Iterator[Point]:
    for pool in context.snapshot.partitions:
        if context.settings.excludes_pool(pool.name):
            continue
        if pool.state:
            for state in dict.fromkeys((*_POOL_STATES, pool.state)):
                yield STATUS, (pool.name, state), int(state == pool.state)
        for kind, limit in (("max", pool.max_time), ("default", pool.default_time)):
            if limit is not None:
                yield TIME_LIMIT, (pool.name, kind), limit


@family.reads("config")
def describe_cluster(context: FamilyContext) -> Iterator[Point]:
    site = context.snapshot.config
    if site.max_jobs is not None:
        yield JOB_LIMIT, (), site.max_jobs
    if site.version:
        yield INFO, (site.version,), 1
