"""Nodes and their devices."""

from typing import NamedTuple

from msgspec import Struct


class Gres(NamedTuple):
    name: str
    type: str
    total: int
    used: int
    blocked: int = 0  # free shares of a GPU that a job holds whole


class Node(Struct, gc=False, kw_only=True):
    name: str
    base: str  # Slurm's base state, in lower case like the flags
    flags: frozenset[str]
    partitions: tuple[str, ...]
    cpus: int
    system_cpus: int
    allocated_cpus: int
    memory: int
    system_memory: int
    allocated_memory: int
    gres: tuple[Gres, ...]
    features: tuple[str, ...]
    load: float | None
    free_memory: int | None
    sockets: int | None
    os: str | None
    architecture: str | None
    reason: str
    reason_time: int | None

    @property
    def gpus(self) -> int:
        return sum(gres.total for gres in self.gres if gres.name == "gpu")
