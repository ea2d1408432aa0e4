"""Reads `scontrol show node`."""

import re
from functools import lru_cache

from msgspec.structs import replace

from otel_slurm.model.nodes import Node
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.records import has_raw_text, parse_records
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.gres import devices_in, node_gres
from otel_slurm.slurm.transport import Output
from otel_slurm.support.units import MIB

COMMAND = ("scontrol", "--all", "--details", "--oneliner", "show", "node")

starts_node = re.compile(r"NodeName=\S+ +(?:(?:Arch|CpuBind|CoresPerSocket)=|(?:\w+=\S* +){4})").match
# What people type comes last, and may imitate any key.
FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra|InstanceId|InstanceType|ReservationName)=")
# The first line of a reason ends in who set it and when. Its further lines follow that.
_REASON = re.compile(r" Reason=(?:(.*?) \[[^\]\[]*@(\d{9,20})\](?= |$))?(.*)")
_FURTHER_LINE = " " * 8
_AFTER_REASON = re.compile(
    r" (?:Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCertTokenSet|Topology|Parameters)="
)

_FIELD = re.compile(
    r" (NodeName|Arch|CPU\w+|AvailableFeatures|Gres|GresUsed|RealMemory|AllocMem|FreeMem|MemSpecLimit|Sockets"
    r"|CoresPerSocket|State|Owner|MCS_label|Partitions|AllocTRES)=([^ ]*)"
)

# Nodes are mostly alike.
_names = lru_cache(maxsize=1024)(values.names)
_count = lru_cache(maxsize=1024)(values.count)
_optional_count = lru_cache(maxsize=1024)(values.optional_count)


def parse_nodes(output: Output) -> Parsed[list[Node]]:
    return NodeListParser().parse(output)


class NodeListParser:
    """Reads one cluster's successive lists of nodes. A line that is as it was is not parsed again."""

    def __init__(self) -> None:
        self._known: dict[int, Node] = {}  # by the hash of the line

    def parse(self, output: Output) -> Parsed[list[Node]]:
        seen: dict[int, Node] = {}
        previous = ""

        def parse(line: str) -> Node:
            nonlocal previous
            follows_text, previous = has_raw_text(previous), line
            node = seen[hash(line)] = self._known.get(hash(line)) or _node(line)
            return replace(node, follows_text=True) if follows_text else node

        parsed = parse_records(output, starts_node, parse)
        self._known = seen
        return Parsed(_without_imitations(parsed.value), parsed.shortfalls)


def _without_imitations(nodes: list[Node]) -> list[Node]:
    """Drops the records that are only text in another node's record.

    Slurm lists each node once, so a second record of a name after free text is a line of that text.
    """
    if not any(node.follows_text for node in nodes):
        return nodes
    names = {node.name for node in nodes if not node.follows_text}
    kept = []
    for node in nodes:
        if not (node.follows_text and node.name in names):
            kept.append(node)
            names.add(node.name)
    return kept


def split_free_text(line: str) -> tuple[str, str, int | None]:
    """The part of a record that Slurm wrote, the reason, and when that was set."""
    start = FREE_TEXT.search(line)
    if not start:
        return line, "", None
    reason = _REASON.match(line, start.start())
    if not reason:
        return line[: start.start()], "", None
    first, time, rest = reason.groups("")
    if time and not rest.startswith(_FURTHER_LINE):
        rest = ""  # other keys, whichever the release has
    words = f"{first} {_AFTER_REASON.split(rest, maxsplit=1)[0]}".split()
    return line[: start.start()], " ".join(words), values.timestamp(time)


def _node(line: str) -> Node:
    own, reason, reason_time = split_free_text(line)
    before, _, after = own.partition(" OS=")
    system, key, after = after.rpartition(" RealMemory=")
    fields = dict(reversed(_FIELD.findall(f" {before}{key}{after}")))
    base, flags = _state(fields["State"])
    cpus = _count(fields["CPUTot"])
    sockets = _optional_count(fields.get("Sockets"))
    cores = (sockets or 0) * (_optional_count(fields.get("CoresPerSocket")) or 0)
    tracked = devices_in(fields.get("AllocTRES", ""))
    return Node(
        name=values.shared(fields["NodeName"]),
        base=base,
        flags=flags,
        partitions=_names(fields.get("Partitions")),
        cpus=cpus,
        system_cpus=max(0, cpus - _count(fields.get("CPUEfctv", fields["CPUTot"]))),
        allocated_cpus=_count(fields["CPUAlloc"]),
        memory=_bytes(fields["RealMemory"]),
        system_memory=_bytes(fields.get("MemSpecLimit", "0")),
        allocated_memory=_bytes(fields["AllocMem"]),
        gres=node_gres(fields.get("Gres", ""), fields.get("GresUsed", ""), tracked),
        features=_names(fields.get("AvailableFeatures")),
        load=values.ratio(fields.get("CPULoad")),
        free_memory=values.mebibytes(values.optional_count(fields.get("FreeMem"))),
        sockets=sockets,
        os=" ".join(system.split()) or None,
        architecture=fields.get("Arch"),
        reason=reason,
        reason_time=reason_time,
        cpus_per_core=max(1, cpus // cores) if cores else 1,
        owned=fields.get("Owner", "N/A") != "N/A" or fields.get("MCS_label", "N/A") != "N/A",
        keeps_cores_for_gpus=" RestrictedCoresPerGPU=" in own,
    )


@lru_cache(maxsize=1024)
def _bytes(mebibytes: str) -> int:
    return values.count(mebibytes) * MIB


@lru_cache(maxsize=256)
def _state(text: str) -> tuple[str, frozenset[str]]:
    base, *flags = text.lower().split("+")
    if not base:
        raise ValueError("a node has no state")
    return base, frozenset(flags)
