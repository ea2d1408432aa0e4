"""Reads slurmrestd's nodes."""

import msgspec
from msgspec import Struct

from otel_slurm.model.nodes import Node
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.gres import devices_in, node_gres
from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import Number, Words, decode_rows
from otel_slurm.support.units import MIB

_BASE_STATES = ("down", "error", "mixed", "allocated", "idle", "future", "invalid", "unknown")


class RestNode(Struct):
    name: str
    state: Words
    cpus: Number
    real_memory: Number
    alloc_cpus: Number
    alloc_memory: Number
    state_flags: Words = None
    partitions: Words = None
    effective_cpus: Number = None
    specialized_memory: Number = None
    tres: str | None = None
    tres_used: str | None = None
    gres: str | None = None
    gres_used: str | None = None
    features: Words = None
    cpu_load: Number = None
    free_mem: Number = None
    free_memory: Number = None
    sockets: Number = None
    cores: Number = None  # of one socket
    res_cores_per_gpu: Number = None
    owner: str | None = None
    mcs_label: str | None = None
    operating_system: str | None = None
    architecture: str | None = None
    reason: str | None = None
    reason_changed_at: Number = None


def parse_nodes(rows: list[msgspec.Raw]) -> Parsed[list[Node]]:
    return decode_rows(rows, RestNode, _node)


def _node(node: RestNode) -> Node | None:
    state = [word.lower() for word in (*fields.words(node.state), *fields.words(node.state_flags))]
    base = next((word for word in _BASE_STATES if word in state), "unknown")
    if not node.name or base == "future":  # hidden from us, or not there yet; scontrol shows neither
        return None
    cpus = fields.required(node.cpus, "cpus")
    effective = fields.integer(node.effective_cpus)
    if effective is None:  # v0.0.38 has it only as a TRES
        effective = values.quantity(split_tres(node.tres or "").get("cpu", str(cpus)))
    allocated = node.tres_used or ""
    load = fields.number(node.cpu_load)
    sockets = fields.integer(node.sockets)
    cores = (sockets or 0) * (fields.integer(node.cores) or 0)
    return Node(
        name=node.name,
        base=base,
        flags=frozenset(state).difference(_BASE_STATES),
        partitions=fields.words(node.partitions),
        cpus=cpus,
        system_cpus=max(0, cpus - effective),
        allocated_cpus=fields.required(node.alloc_cpus, "alloc_cpus"),
        memory=fields.required(node.real_memory, "real_memory") * MIB,
        system_memory=(fields.integer(node.specialized_memory) or 0) * MIB,
        allocated_memory=fields.required(node.alloc_memory, "alloc_memory") * MIB,
        gres=node_gres(node.gres or "", node.gres_used or "", devices_in(allocated)),
        features=fields.words(node.features),
        load=None if load is None else load / 100,
        free_memory=values.mebibytes(
            fields.integer(node.free_memory if node.free_mem is None else node.free_mem)
        ),
        sockets=sockets,
        os=" ".join((node.operating_system or "").split()) or None,
        architecture=node.architecture or None,
        reason=" ".join((node.reason or "").split()),
        reason_time=fields.timestamp(node.reason_changed_at),
        cpus_per_core=max(1, cpus // cores) if cores else 1,
        owned=bool(node.owner or node.mcs_label),
        keeps_cores_for_gpus=bool(fields.integer(node.res_cores_per_gpu)),
        shows_select_linear=allocated == node.tres and "billing=" in allocated,  # no other allocates billing
    )
