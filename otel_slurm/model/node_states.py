"""The one state of a node, and the states of its resources."""

from collections.abc import Iterator

from otel_slurm.model.names import ANY
from otel_slurm.model.nodes import Node

NODE_STATES = (
    "down",
    "draining",
    "drained",
    "maintenance",
    "powered_down",
    "powering_up",
    "not_responding",
    "allocated",
    "mixed",
    "idle",
    "unknown",
)
FAULT_STATES = ("down", "draining", "drained")
RESOURCE_STATES = ("allocated", "unavailable", "powered_down", "reserved", "stranded", "idle")
_UNAVAILABLE = (*FAULT_STATES, "maintenance", "not_responding", "unknown")
_STATE_BY_FLAG = (
    ("maintenance", "maintenance"),
    ("powered_down", "powered_down"),
    ("powering_down", "powered_down"),
    ("powering_up", "powering_up"),
    ("not_responding", "not_responding"),
)


def has_jobs(node: Node) -> bool:
    return node.allocated_cpus > 0 or node.base in ("allocated", "mixed") or "completing" in node.flags


def node_state(node: Node) -> str:
    if node.base in ("down", "error") or "invalid_reg" in node.flags:
        return "down"
    if "drain" in node.flags or "fail" in node.flags:
        return "draining" if has_jobs(node) else "drained"
    for flag, state in _STATE_BY_FLAG:
        if flag in node.flags:
            return state
    return node.base if node.base in ("allocated", "mixed", "idle") else "unknown"


def is_available(node: Node) -> bool:
    """The scheduler may place jobs on it, if need be after powering it up."""
    return bool(node.partitions) and node_state(node) not in _UNAVAILABLE


def resource_states(node: Node) -> Iterator[tuple[str, str, dict[str, int]]]:
    """For each resource and device type, the amount in every state. They sum to what is configured."""
    free_state = _state_of_free_resources(node)
    for resource, device_type, total, used, for_system, blocked in (
        ("cpu", ANY, node.cpus, node.allocated_cpus, node.system_cpus, 0),
        ("memory", ANY, node.memory, node.allocated_memory, node.system_memory, 0),
        *((gres.name, gres.type, gres.total, gres.used, 0, gres.blocked) for gres in node.gres),
    ):
        amounts = dict.fromkeys(RESOURCE_STATES, 0)
        amounts["allocated"] = min(used, total)  # memory can be overcommitted
        amounts["unavailable"] = min(for_system, total - amounts["allocated"])
        amounts["stranded"] = blocked if free_state == "idle" else 0
        amounts[free_state] += total - sum(amounts.values())
        yield resource, device_type, amounts


def _state_of_free_resources(node: Node) -> str:
    if not is_available(node):
        return "unavailable"
    if node_state(node) in ("powered_down", "powering_up"):
        return "powered_down"
    if "reserved" in node.flags:
        return "reserved"
    no_cpu = node.allocated_cpus + node.system_cpus >= node.cpus
    return "stranded" if no_cpu or node.allocated_memory + node.system_memory >= node.memory else "idle"
