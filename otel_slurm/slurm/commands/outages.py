"""Reads node outages from `sacctmgr show event`."""

import re

from otel_slurm.model.nodes import Outage
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.transport import Reply

# The reason comes last, because people type it, and it may hold the delimiter.
ROW = re.compile(r"([^|\s]+)\|(\d{1,20})\|(\w{1,20})\|(\d{1,10})\|([^|]*)\|(.*)", re.DOTALL)
_ROW_START = re.compile(r"\n(?=[^|\s]+\|\d{9,20}\|)")

# Slurm's node state is a base state in the low bits, and flags.
_BASE_BITS, _DOWN, _ALLOCATED, _ERROR, _MIXED = 0xF, 1, 3, 4, 5
_DRAIN, _FAIL, _INVALID_REG, _POWER_DRAIN = 1 << 9, 1 << 13, 1 << 22, 1 << 25


def outages_command(cluster: str, since: int) -> tuple[str, ...]:
    return (
        *("sacctmgr", "--noheader", "--parsable2", "show", "event", "event=node"),
        f"clusters={cluster}",
        f"start=uts{since}",
        "format=NodeName,TimeStart,TimeEnd,StateRaw,User,Reason",
    )


def rows(reply: Reply) -> list[str]:
    """A reason may have several lines."""
    return _ROW_START.split(reply.text.rstrip("\n")) if reply.body.strip() else []


def parse_outages(reply: Reply) -> Parsed[list[Outage]]:
    """One for each row. Slurm starts a new row when a node's reason or state changes."""
    return parse_rows(rows(reply), _outage)


def _outage(row: str) -> Outage | None:
    if not (match := ROW.fullmatch(row)):
        raise ValueError("it is not a node event")
    node, start, end, state_bits, user, reason = match.groups()
    if not (state := _fault(int(state_bits))):
        return None
    set_by = values.name(user.partition("(")[0]) or None
    return Outage(node, int(start), values.timestamp(end), state, " ".join(reason.split()), set_by)


def _fault(bits: int) -> str | None:
    """The state of fault that an event names.

    None for power saving and for a controller's cold start, which are events too.
    """
    base = bits & _BASE_BITS
    if base in (_DOWN, _ERROR) or bits & _INVALID_REG:
        return "down"
    if bits & _FAIL or (bits & _DRAIN and not bits & _POWER_DRAIN):
        return "draining" if base in (_ALLOCATED, _MIXED) else "drained"
    return None
