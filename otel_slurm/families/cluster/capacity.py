"""What the nodes offer, and how much of it a job could have now."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Key, Point
from otel_slurm.model.names import ANY, NONE
from otel_slurm.model.node_states import NODE_STATES, node_state
from otel_slurm.model.nodes import Node
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cluster import ClusterView
from otel_slurm.view.idle.access import AccessRules
from otel_slurm.view.idle.resources import RESOURCE_STATES, ResourceStates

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
    "Resources of a pool's nodes by state, as a job of this pool finds them. Memory is in bytes.",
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
GPU_BLOCKS = family.amount(
    "slurm.pool.gpu.block.count",
    "{node}",
    ("pool", "gpu_type", "size"),
    "Nodes with exactly `size` idle GPUs of this type, from 1 up.",
)
IDLE_MAX = family.amount(
    "slurm.pool.idle.max",
    "",
    ("pool", "resource_type", "gpu_type"),
    "The most CPUs, bytes of memory or GPUs idle on one node: the largest one-node job that could start.",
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


@family.reads("nodes", also=("partitions",))
def count_nodes(context: FamilyContext) -> Iterator[Point]:
    for state in NODE_STATES:
        yield CLUSTER_NODES, (state,), 0
    typed_pools = set(_empty_pools(context.view))
    for node, count in context.view.alike_nodes:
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


def _empty_pools(view: ClusterView) -> list[tuple[str, str]]:
    with_nodes = {pool for node, _ in view.alike_nodes for pool in node.partitions}
    return [
        (pool.name, view.settings.node_type(())) for pool in view.partitions if pool.name not in with_nodes
    ]


@family.reads("nodes", also=("partitions", "reservations"))
def measure_resources(context: FamilyContext) -> Iterator[Point]:
    return resource_points(context.view)


def resource_points(view: ClusterView) -> Iterator[Point]:
    """Gives the resources of the cluster and of each pool, by state. `once` prints its tables from them."""
    most_idle: dict[Key, int] = {}
    for typed_pool, resource in product(_empty_pools(view), ("cpu", "memory")):
        most_idle[typed_pool[0], resource, NONE] = 0
        yield from ((POOL_RESOURCES, (*typed_pool, resource, state), 0) for state in RESOURCE_STATES)
    # The pools with a node whose GPUs have no type or several. Only they get a maximum for GPUs of any type.
    needs_untyped = set()

    def placement(alike: tuple[Node, int]) -> tuple[tuple[str, ...], str]:
        return alike[0].partitions, view.settings.node_type(alike[0].features)

    for (pools, node_type), nodes in group_by(view.alike_nodes, placement).items():
        groups = view.access.alike(pools)
        supplies = [_Supply(view.access, nodes, group[:1]) for group in groups]
        of_cluster = supplies[0] if len(groups) == 1 else _Supply(view.access, nodes, pools)
        yield from of_cluster.cluster_points()
        for group, supply in zip(groups, supplies, strict=True):
            for pool in group:
                yield from supply.pool_points(pool, node_type)
                for kind, amount in supply.most_idle.items():
                    key = (pool, *kind)
                    most_idle[key] = max(amount, most_idle.get(key, 0))
            if supply.has_mixed_or_untyped_gpus:
                needs_untyped.update(group)
    for (pool, resource, gpu_type), amount in most_idle.items():
        if gpu_type != ANY or pool in needs_untyped:
            yield IDLE_MAX, (pool, resource, gpu_type), amount


class _Supply:
    """The resources of some nodes, as the jobs of some pools find them."""

    def __init__(self, access: AccessRules, nodes: Iterable[tuple[Node, int]], pools: Sequence[str]) -> None:
        self._totals: dict[tuple[str, str], dict[str, int]] = defaultdict(
            lambda: dict.fromkeys(RESOURCE_STATES, 0)
        )
        self._gpu_blocks: Counter[tuple[str, int]] = Counter()
        self.most_idle: dict[tuple[str, str], int] = defaultdict(int)  # by resource and GPU type
        self.has_mixed_or_untyped_gpus = False
        for node, count in nodes:
            self._add(access.resource_states(node, pools), count)

    def _add(self, resources: Iterable[ResourceStates], nodes: int) -> None:
        idle_gpus = {}
        for resource, device_type, amounts in resources:
            total = self._totals[resource, device_type]
            for state, amount in amounts.items():
                if amount:
                    total[state] += amount * nodes
            if resource == "gpu":
                idle_gpus[device_type] = amounts["idle"]
            elif resource in ("cpu", "memory"):
                self._offer(resource, NONE, amounts["idle"])
        for gpu_type, idle in idle_gpus.items():
            self._offer("gpu", gpu_type, idle)
            if idle:
                self._gpu_blocks[gpu_type, idle] += nodes
        if idle_gpus:
            self._offer("gpu", ANY, sum(idle_gpus.values()))
            self.has_mixed_or_untyped_gpus |= len(idle_gpus) > 1 or ANY in idle_gpus

    def _offer(self, resource: str, gpu_type: str, idle: int) -> None:
        """Notes what one node has idle, if that is the most so far."""
        if idle > self.most_idle[resource, gpu_type]:
            self.most_idle[resource, gpu_type] = idle

    def cluster_points(self) -> Iterator[Point]:
        for (resource, device_type), total in self._totals.items():
            for state, amount in total.items():
                yield CLUSTER_RESOURCES, (resource, state), amount
                if resource == "gpu":
                    yield CLUSTER_GPUS, (device_type, state), amount

    def pool_points(self, pool: str, node_type: str) -> Iterator[Point]:
        for (resource, device_type), total in self._totals.items():
            for state, amount in total.items():
                yield POOL_RESOURCES, (pool, node_type, resource, state), amount
                if resource == "gpu":
                    yield POOL_GPUS, (pool, device_type, state), amount
        for (gpu_type, size), nodes in self._gpu_blocks.items():
            yield GPU_BLOCKS, (pool, gpu_type, str(size)), nodes


@family.reads("partitions", gives=[STATUS, TIME_LIMIT])
def describe_pools(context: FamilyContext) -> Iterator[Point]:
    for pool in context.view.partitions:
        if pool.state:
            for state in dict.fromkeys((*_POOL_STATES, pool.state)):
                yield STATUS, (pool.name, state), int(state == pool.state)
        for kind, limit in (("max", pool.max_time), ("default", pool.default_time)):
            if limit is not None:
                yield TIME_LIMIT, (pool.name, kind), limit


@family.reads("config", gives=[JOB_LIMIT, INFO])
def describe_cluster(context: FamilyContext) -> Iterator[Point]:
    site = context.view.config
    if site.max_jobs is not None:
        yield JOB_LIMIT, (), site.max_jobs
    if site.version:
        yield INFO, (site.version,), 1
