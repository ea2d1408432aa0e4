"""The one state of a node, out of Slurm's base state and flags."""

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
_UNAVAILABLE = (*FAULT_STATES, "maintenance", "not_responding", "unknown")
_STATE_BY_FLAG = (
    ("maintenance", "maintenance"),
    ("powering_up", "powering_up"),  # it is not expected to respond yet
    ("not_responding", "not_responding"),  # Slurm does not wake such a node either
    ("powered_down", "powered_down"),
    ("powering_down", "powered_down"),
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
    """Whether the scheduler may place jobs on the node, if need be after powering it up."""
    return bool(node.partitions) and node_state(node) not in _UNAVAILABLE
