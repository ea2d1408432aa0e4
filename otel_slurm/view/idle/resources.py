"""Splits each resource of a node into the amounts that are allocated, idle and out of reach."""

from typing import NamedTuple

from otel_slurm.model.names import ANY
from otel_slurm.model.node_states import is_available, node_state
from otel_slurm.model.nodes import Node

RESOURCE_STATES = ("allocated", "unavailable", "powered_down", "reserved", "stranded", "idle")
# The scheduler skips a node with one of these flags, whatever its state.
_SKIPPED = frozenset(("completing", "reboot_issued", "external"))

ResourceStates = tuple[str, str, dict[str, int]]  # a resource, its device type, and the amount in each state


class Access(NamedTuple):
    """What a job finds on a node."""

    state: str  # of the resources that are free
    cpus: int = 0  # the free CPUs that it may take


def node_access(node: Node) -> Access:
    """What a job finds on the node by its state alone. Its partitions and its use may allow less."""
    state = node_state(node)
    if not is_available(node) or not _SKIPPED.isdisjoint(node.flags):
        return Access("unavailable")
    if state in ("powered_down", "powering_up"):
        return Access("powered_down")
    reserved_cpus = node.claims.reserved_cpus
    if node.owned or "blocked" in node.flags or ("reserved" in node.flags and reserved_cpus is None):
        return Access("reserved")
    return Access("idle", max(0, node.usable_cpus - node.allocated_cpus - (reserved_cpus or 0)))


def resource_states(node: Node, access: Access) -> list[ResourceStates]:
    """Splits each of the node's resources into states, which sum to what is configured."""
    state, claims = access.state, node.claims
    cpus = _split(state, node.cpus, node.allocated_cpus, node.system_cpus, claims.reserved_cpus or 0)
    _strand(cpus, cpus["idle"] - access.cpus)
    memory = _split(state, node.memory, node.allocated_memory, node.system_memory, 0)
    resources = [("cpu", ANY, cpus), ("memory", ANY, memory)]
    reserved_gpus = claims.reserved_gpus
    for gres in node.gres:
        devices = _split(state, gres.total, gres.used, 0, reserved_gpus if gres.name == "gpu" else 0)
        if gres.name == "gpu":
            reserved_gpus = max(0, reserved_gpus - devices["reserved"])
        _strand(devices, gres.blocked)
        resources.append((gres.name, gres.type, devices))
    return resources


def _split(free_state: str, total: int, used: int, for_system: int, reserved: int) -> dict[str, int]:
    """Splits one resource. What is not used, kept for the system or reserved is in `free_state`."""
    amounts = dict.fromkeys(RESOURCE_STATES, 0)
    free = total - used
    if free <= 0:  # memory can be overcommitted
        amounts["allocated"] = total
        return amounts
    amounts["allocated"] = used
    if for_system:
        amounts["unavailable"] = min(for_system, free)
        free -= amounts["unavailable"]
    if reserved and free_state in ("stranded", "idle"):
        amounts["reserved"] = min(reserved, free)
        free -= amounts["reserved"]
    amounts[free_state] += free
    return amounts


def _strand(amounts: dict[str, int], out_of_reach: int) -> None:
    """Moves so much from idle to stranded."""
    if out_of_reach > 0:
        moved = min(out_of_reach, amounts["idle"])
        amounts["idle"] -= moved
        amounts["stranded"] += moved
