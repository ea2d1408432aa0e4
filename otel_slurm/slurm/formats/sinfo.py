"""A node's state as sinfo words it, which vpenso's exporter uses as a label."""

from otel_slurm.model.node_states import has_jobs
from otel_slurm.model.nodes import Node

_MARKS = {
    "maintenance": "$",
    "reboot_issued": "^",
    "reboot_requested": "@",
    "powering_up": "#",
    "powering_down": "%",
    "powered_down": "~",
    "power_down": "!",
    "not_responding": "*",
}


def long_state(node: Node) -> str:
    flags, base = node.flags, node.base
    busy = base in ("allocated", "mixed")
    silent = "*" if "not_responding" in flags else ""
    mark = next((mark for flag, mark in _MARKS.items() if flag in flags), "")
    if "invalid_reg" in flags:
        return "inval"
    if "maintenance" in flags and not (busy or base == "down" or "drain" in flags):
        return f"maint{silent}"
    if flags & {"reboot_issued", "reboot_requested"} and not busy:
        return "reboot^" if "reboot_issued" in flags else f"reboot{silent}"
    if "drain" in flags:
        return ("draining" if has_jobs(node) else "drained") + mark
    if "fail" in flags:
        return ("failing" if has_jobs(node) else "fail") + silent
    if "completing" in flags and base != "down":
        return f"allocated{mark or '+'}" if base == "allocated" else f"completing{mark}"
    if base == "idle" and not mark:
        return next((flag for flag in ("reserved", "blocked", "planned") if flag in flags), base)
    return base + (mark or ("-" if base == "mixed" and "planned" in flags else ""))
