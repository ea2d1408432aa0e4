"""Works out what pending jobs will be given that take whole nodes, or all of their nodes' memory.

Until such a job starts, Slurm shows only what it asked for: 2 CPUs for `-N2 --exclusive`. Where the
result depends on which nodes Slurm will choose, the job counts the least that it could get, which is flagged.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import methodcaller
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.jobs import Job, JobSpec, Placement
from otel_slurm.model.names import ANY
from otel_slurm.model.nodes import Node
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.features import allows
from otel_slurm.slurm.formats.gres import SLICES
from otel_slurm.slurm.formats.hostlist import iter_hosts


def with_demand(snapshot: Snapshot) -> Parsed[Sequence[Job]]:
    """The snapshot's jobs, with the resources that the pending ones will get."""
    planner = _Planner(snapshot)
    specs = {job.spec for job in snapshot.jobs if job.spec.placement}
    planned = {spec: plan for spec in specs if (plan := planner.plan(spec)) is not spec}
    jobs = snapshot.jobs
    if planned:
        jobs = [replace(job, spec=planned[job.spec]) if job.spec in planned else job for job in jobs]
    if not planner.doubts:
        return Parsed(jobs)
    because = "; and ".join(sorted(planner.doubts))
    remedy = (
        f"a pending job that takes whole nodes or all their memory counts the least it may get: {because}"
    )
    return Parsed(jobs, {"demand_estimated": remedy})


class _Size(NamedTuple):
    """What one node has for jobs."""

    cpus: int
    memory: int
    devices: tuple[tuple[str, str, int], ...]  # the name, the type and the number

    @classmethod
    def of(cls, node: Node) -> "_Size":
        devices = tuple((gres.name, gres.type, gres.total) for gres in node.gres if gres.consumable)
        return cls(node.usable_cpus, node.memory - node.system_memory, devices)

    def count(self, name: str, kind: str = ANY) -> int:
        return sum(
            number for *device, number in self.devices if device[0] == name and kind in (ANY, device[1])
        )


class _Choice(NamedTuple):
    """The nodes that a job will get: those that it names, and some more of the others."""

    named: Counter[_Size]
    others: Counter[_Size]
    more: int

    def bounds(self, amount: Callable[[_Size], int]) -> tuple[int, int]:
        """The least and the most that its nodes can have together."""
        certain = sum(amount(size) * nodes for size, nodes in self.named.items())
        ordered = sorted((amount(size), nodes) for size, nodes in self.others.items())
        return certain + _first(ordered, self.more), certain + _first(ordered[::-1], self.more)

    def least_from(self, needed: int, amount: Callable[[_Size], int]) -> int:
        """The smallest sum of whole nodes that reaches what is needed; that itself if none does."""
        missing = needed - sum(amount(size) * nodes for size, nodes in self.named.items())
        sums = 1  # bit N is set if some of the other nodes have N together
        for size, nodes in self.others.items():
            if each := amount(size):
                for _ in range(min(nodes, missing // each + 1)):
                    sums |= sums << each
        enough = sums >> max(0, missing)
        return needed + max(0, (enough & -enough).bit_length() - 1)


class _Grant(NamedTuple):
    """The resources in which what a job will get differs from what it asked for."""

    amounts: dict[str, int]
    gpus: dict[str, int] | None = None


class _Planner:
    """Plans the pending jobs of one reading. Alike nodes and alike requests are looked at once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.doubts: set[str] = set()
        self._snapshot = snapshot
        self._partitions = {partition.name: partition for partition in snapshot.partitions}
        self._exclusive = {pool.name for pool in snapshot.partitions if pool.exclusive == "node"}
        self._allowed: dict[tuple[str, str], Counter[_Size]] = {}
        self._grants: dict[tuple[object, ...], _Grant] = {}

    def plan(self, spec: JobSpec) -> JobSpec:
        first, *others = (self._in_pool(spec, pool) for pool in spec.partitions)
        elsewhere = {
            pool: other
            for pool, other in zip(spec.partitions[1:], others, strict=True)
            if (other.resources, other.gpus) != (first.resources, first.gpus)
        }
        if (
            others
            and spec.sharing == "exclusive"
            and 0 < len(self._exclusive & {*spec.partitions}) <= len(others)
        ):
            self.doubts.add("Slurm does not say whether it is exclusive in all of its partitions")
        return replace(first, other_pools=elsewhere) if elsewhere else first

    def _in_pool(self, spec: JobSpec, pool: str) -> JobSpec:
        assert spec.placement
        whole = spec.sharing == "exclusive" or pool in self._exclusive or self._snapshot.config.whole_nodes
        if not (whole or (spec.placement.memory == 0 and self._counts_memory(pool))):
            return spec
        key = (pool, whole, spec.placement, spec.constraints, *spec.resources.items(), *spec.gpus.items())
        if key not in self._grants:
            self._grants[key] = self._grant(spec, spec.placement, pool, whole)
        amounts, gpus = self._grants[key]
        return (
            replace(spec, resources={**spec.resources, **amounts}, gpus=gpus or spec.gpus)
            if amounts
            else spec
        )

    def _counts_memory(self, pool: str) -> bool:
        own = self._partitions[pool].counts_memory if pool in self._partitions else None
        return self._cluster_counts_memory if own is None else own

    @cached_property
    def _cluster_counts_memory(self) -> bool:
        """Whether Slurm allocates memory to jobs.

        Where the configuration does not tell, the busy nodes do.
        """
        if (configured := self._snapshot.config.counts_memory) is not None:
            return configured
        busy = [node for node in self._snapshot.nodes if node.allocated_cpus]
        return not busy or any(node.allocated_memory for node in busy)

    def _grant(self, spec: JobSpec, placement: Placement, pool: str, whole: bool) -> _Grant:
        if not self._snapshot.has("nodes"):
            self.doubts.add("the nodes were not read")
        if not (choice := self._choose(spec, placement, pool)):
            return _Grant({})  # it cannot start as the cluster is
        amounts, gpus = {}, None
        if whole:
            amounts["node"] = choice.named.total() + choice.more
            amounts["cpu"] = self._least(choice, lambda size: size.cpus, spec.resources.get("cpu", 0))
            devices = {device[:2] for size in choice.named + choice.others for device in size.devices}
            if spec.resources.keys() & SLICES:
                self.doubts.add("it asks for slices of GPUs")
            else:
                for name in sorted({name for name, _ in devices}.difference(SLICES)):
                    asked = spec.resources.get(name, 0) if name == "gpu" else 0
                    amounts[name] = self._least(choice, methodcaller("count", name), asked)
                gpus = self._gpu_types(
                    choice, {kind for name, kind in devices if name == "gpu"}, amounts.get("gpu", 0)
                )
        amounts = {name: number for name, number in amounts.items() if number > spec.resources.get(name, 0)}
        if memory := self._memory(spec, placement, pool, choice, amounts):
            amounts["memory"] = memory
        if gpus and sum(gpus.values()) >= spec.resources.get("gpu", 0):
            return _Grant(amounts | {"gpu": sum(gpus.values())}, gpus)
        return _Grant(amounts)

    def _least(self, choice: _Choice, amount: Callable[[_Size], int], asked: int = 0) -> int:
        least, most = choice.bounds(amount)
        if least != most:
            self.doubts.add("the nodes that it may get are not alike")
        return least if least >= asked else choice.least_from(asked, amount)

    def _gpu_types(self, choice: _Choice, kinds: set[str], total: int) -> dict[str, int]:
        """A GPU has a type only if the job will get it on any choice of nodes."""
        gpus = {kind: choice.bounds(methodcaller("count", "gpu", kind))[0] for kind in sorted(kinds - {ANY})}
        rest = next(iter(kinds)) if len(kinds) == 1 else ANY
        gpus[rest] = gpus.get(rest, 0) + total - sum(gpus.values())
        return {kind: number for kind, number in gpus.items() if number}

    def _memory(
        self, spec: JobSpec, placement: Placement, pool: str, choice: _Choice, more: dict[str, int]
    ) -> int | None:
        """The job's memory, if that differs. What it asks for each CPU or GPU grows with whole nodes."""
        asked = spec.resources.get("memory", 0)
        if placement.memory == 0 and self._counts_memory(pool):
            smallest = min(size.memory for size in choice.named + choice.others)
            if 0 < asked < smallest and spec.gpus:  # Slurm has applied DefMemPerGPU
                return asked * more.get("gpu", spec.resources["gpu"]) // spec.resources["gpu"]
            return self._least(choice, lambda size: size.memory)
        if not (placement.memory and more):
            return None
        unit = placement.memory_per or self._unit_of(placement.memory, pool, choice)
        return max(asked, placement.memory * more.get(unit, 0))

    def _unit_of(self, memory: int, pool: str, choice: _Choice) -> str:
        """Whether an amount is for each CPU or each node, where squeue does not tell."""
        own = self._partitions[pool].default_memory if pool in self._partitions else None
        default = own or self._snapshot.config.default_memory
        if default and default.amount == memory:
            return default.per
        if any(memory * size.cpus <= size.memory for size in choice.named + choice.others):
            self.doubts.add("squeue does not say whether its memory is for each CPU or for each node")
        return "node"

    def _choose(self, spec: JobSpec, placement: Placement, pool: str) -> _Choice | None:
        """None if the partition has no such nodes."""
        named = self._named(placement.required)
        others = self._allowed_in(pool, spec.constraints) - named
        if named.total() > placement.most_nodes:  # the job takes some of them
            named, others = Counter(), named
        others = Counter({size: nodes for size, nodes in others.items() if _suits(size, spec, placement)})
        least = most = max(0, placement.nodes - named.total())
        for needed, amount in _needs(spec, placement):
            missing = needed - sum(amount(size) * nodes for size, nodes in named.items())
            ordered = sorted((amount(size), nodes) for size, nodes in others.items())
            least = max(least, _nodes_for(ordered[::-1], missing))
            most = max(most, _nodes_for(ordered, missing))
        if least > others.total() or not (named or others):
            return None
        if min(others.total(), max(most, placement.most_nodes - named.total())) > least:
            self.doubts.add("the number of its nodes is open")
        return _Choice(named, others if least else Counter(), least)

    def _named(self, hosts: str) -> Counter[_Size]:
        try:
            return Counter(self._sizes[host] for host in iter_hosts(hosts, len(self._snapshot.nodes)))
        except (ValueError, KeyError):
            self.doubts.add("it names a node that Slurm does not show")
            return Counter()

    def _allowed_in(self, pool: str, constraint: str) -> Counter[_Size]:
        if (pool, constraint) not in self._allowed:
            sizes = self._allowed[pool, constraint] = Counter()
            for features, nodes in self._by_pool_and_features[pool].items():
                if allows(constraint, features):
                    sizes.update(nodes)
        return self._allowed[pool, constraint]

    @cached_property
    def _sizes(self) -> dict[str, _Size]:
        return {node.name: _Size.of(node) for node in self._snapshot.nodes}

    @cached_property
    def _by_pool_and_features(self) -> dict[str, dict[tuple[str, ...], Counter[_Size]]]:
        pools: dict[str, dict[tuple[str, ...], Counter[_Size]]] = defaultdict(lambda: defaultdict(Counter))
        for node in self._snapshot.nodes:
            for pool in node.partitions:
                pools[pool][node.features][self._sizes[node.name]] += 1
        return pools


def _suits(size: _Size, spec: JobSpec, placement: Placement) -> bool:
    """Whether a node has what the job needs on each of its nodes."""
    memory = (placement.memory or 0) if placement.memory_per != "gpu" else 0
    return (
        size.cpus >= _cpus_per_task(spec, placement)
        and size.memory >= memory
        and all(size.count("gpu", kind) for kind in spec.gpus if len(spec.gpus) == 1)
        and all(
            size.count(*device) >= number
            for device, number in placement.devices_per_node
            if device[0] == "gpu"
        )
    )


def _needs(spec: JobSpec, placement: Placement) -> list[tuple[int, Callable[[_Size], int]]]:
    """What the job's nodes must have together, each with how much of it a node has."""
    per_task = _cpus_per_task(spec, placement)
    tasks = spec.resources.get("cpu", 0) // per_task
    return [
        (tasks, lambda size: size.cpus // per_task),
        *((number, methodcaller("count", "gpu", kind)) for kind, number in spec.gpus.items()),
    ]


def _cpus_per_task(spec: JobSpec, placement: Placement) -> int:
    return max(1, spec.resources.get("cpu", 0) // max(placement.tasks, placement.nodes))


def _first(amounts: Sequence[tuple[int, int]], wanted: int) -> int:
    """What the first nodes have together, of pairs of an amount and the number of nodes that have it."""
    total = 0
    for amount, nodes in amounts:
        total += amount * min(nodes, wanted)
        wanted = max(0, wanted - nodes)
    return total


def _nodes_for(amounts: Sequence[tuple[int, int]], needed: int) -> int:
    """How many of the first nodes have that much together; one more than there are if all fall short."""
    taken = 0
    for amount, nodes in amounts:
        if needed <= 0:
            break
        taken += min(nodes, -(-needed // amount)) if amount else nodes
        needed -= amount * nodes
    return taken + (needed > 0)
