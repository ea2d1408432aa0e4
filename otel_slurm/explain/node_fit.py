"""How much of a job one node could take now.

Slurm's choice of cores depends on more than it shows, so there are two answers: the most tasks that the
node could take, and the tasks that it is sure to take. A claim that a job fits rests on the second only.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_slurm.explain.need import Need
from otel_slurm.model import words
from otel_slurm.model.cluster import Reservation
from otel_slurm.model.names import ANY
from otel_slurm.model.node_states import is_available, node_state
from otel_slurm.model.nodes import Node
from otel_slurm.slurm.formats.gres import SLICES
from otel_slurm.view.idle.resources import ResourceStates

TIME_TO_START = 120  # seconds that a job is given to start in, before a reservation would be in its way


class NodeFit(NamedTuple):
    node: Node
    idle: Counter[str]  # a typed device counts both as gpu and as gpu:TYPE
    refusal: str = ""  # why it can take nothing
    most_tasks: int = 0
    sure_tasks: int = 0
    doubt: str = ""  # why it is sure to take none


def node_fit(
    node: Node, need: Need, states: Sequence[ResourceStates], reservations: Sequence[Reservation], now: float
) -> NodeFit:
    """`reservations` are those that have the node."""
    idle, usable = _amounts(states, "idle"), _amounts(states, "idle", "powered_down")
    ahead = [r for r in reservations if not r.is_over(now)]
    if refusal := _refusal(node, need, usable, _amounts(states, "reserved"), ahead, now):
        return NodeFit(node, idle, refusal)
    most = _tasks(need, min(usable["cpu"], _cpus_with_memory(need, usable)), need.cpus_per_task)
    if doubt := _doubt(node, need, ahead, now):
        return NodeFit(node, idle, most_tasks=most, doubt=doubt)
    return NodeFit(node, idle, most_tasks=most, sure_tasks=_sure_tasks(node, need, idle))


def _amounts(states: Sequence[ResourceStates], *wanted: str) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for resource, kind, by_state in states:
        for name in [resource] if kind == ANY else [resource, words.typed(resource, kind)]:
            amounts[name] += sum(by_state[state] for state in wanted)
    return amounts


def _size(node: Node) -> Counter[str]:
    size = Counter(cpu=node.usable_cpus, memory=node.memory - node.system_memory)
    for gres in node.gres:
        size.update(dict.fromkeys({gres.name, words.typed(gres.name, gres.type)}, gres.total))
    return size


def _least(need: Need) -> dict[str, int]:
    """What each of the job's nodes must give, however the job is spread."""
    alone = need.most_nodes == 1
    cpus = max(need.least_cpus, need.tasks * need.cpus_per_task if alone else 0)
    devices = {**(need.devices_per_job if alone else {}), **need.devices_per_node}
    units = {"cpu": cpus, "gpu": devices.get("gpu", 0), "node": 1}
    return {"cpu": cpus, "memory": (need.memory or 0) * units[need.memory_per], **devices}


def _lacking(needed: Mapping[str, int], amounts: Counter[str]) -> str:
    """The first resource of which there is too little, in words."""
    name = next((name for name in sorted(needed, key=len, reverse=True) if needed[name] > amounts[name]), "")
    return name and words.amount(name, needed[name])


def _refusal(
    node: Node,
    need: Need,
    usable: Counter[str],
    reserved: Counter[str],
    reservations: Sequence[Reservation],
    now: float,
) -> str:
    least = _least(need)
    if lacking := _lacking(least, _size(node)):
        return f"too small, with less than {lacking}"
    barring = [r for r in reservations if need.whole_nodes or not r.parts]
    if active := next((r for r in barring if r.is_active(now)), None):
        return f"in reservation {active.name}"
    if not is_available(node):
        return node_state(node).replace("_", " ")
    if coming := next((r for r in barring if (r.start or 0) < now + need.seconds), None):
        gap = words.duration((coming.start or 0) - now)
        return f"reservation {coming.name} begins in {gap}, before the job's time limit would end"
    if need.whole_nodes and node.allocated_cpus:
        return "in use, and the job needs whole nodes"
    # With GPUs, no amount may also mean DefMemPerGPU.
    if need.memory == 0 and node.allocated_memory and not need.has_gpus:
        return "in use, and the job needs all of a node's memory"
    if not (lacking := _lacking(least, usable)):
        return ""
    if not _lacking(least, usable + reserved):
        return "reserved, or kept for one user"
    if not usable["cpu"] and node.allocated_cpus < node.usable_cpus:
        return "has free CPUs that no job of this partition can have now"
    return f"less than {lacking} idle"


def _doubt(node: Node, need: Need, reservations: Sequence[Reservation], now: float) -> str:
    if any((r.start or 0) < now + need.seconds + TIME_TO_START for r in reservations):
        return "a reservation of part of a node, or one that begins as the job would end"
    if node_state(node) in ("powered_down", "powering_up"):
        return "whether nodes power up"
    if node.keeps_cores_for_gpus:
        return "RestrictedCoresPerGPU"
    if need.has_gpus and any(gres.name in SLICES and gres.used for gres in node.gres):
        return "which GPUs are shared"
    return ""


def _cpus_with_memory(need: Need, amounts: Counter[str]) -> int:
    """The CPUs for which there is memory."""
    return amounts["memory"] // need.memory if need.memory and need.memory_per == "cpu" else amounts["cpu"]


def _tasks(need: Need, cpus: int, per_task: int) -> int:
    tasks = cpus // per_task if cpus >= need.least_cpus else 0
    return min(tasks, need.tasks_per_node or tasks)


def _sure_tasks(node: Node, need: Need, idle: Counter[str]) -> int:
    """Each task may be given whole cores, and a job on whole nodes memory for all their CPUs or GPUs."""
    size, threads = _size(node), node.cpus_per_core
    devices = {name: need.share(n) for name, n in need.devices_per_job.items()} | dict(need.devices_per_node)
    gpus = size["gpu"] if need.whole_nodes else devices.get("gpu", 0)
    memory = size["memory"] if need.memory in (0, None) else 0
    memory += (need.memory or 0) * {"cpu": 0, "gpu": gpus, "node": 1}[need.memory_per]
    cpus = min(idle["cpu"], _cpus_with_memory(need, idle)) // threads * threads
    if _lacking({"memory": memory, **devices}, idle) or (need.whole_nodes and cpus < size["cpu"]):
        return 0
    return _tasks(need, cpus, -(-need.cpus_per_task // threads) * threads)
