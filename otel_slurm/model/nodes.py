"""Nodes, their devices and their outages."""

from typing import NamedTuple

from msgspec import Struct


class Gres(NamedTuple):
    name: str
    type: str
    total: int
    used: int
    blocked: int = 0  # free shares of a GPU that a job holds whole
    consumable: bool = True


class Claims(NamedTuple):
    """What reservations and jobs hold of a node, as far as its own record does not tell."""

    reserved_cpus: int | None = None  # the free ones. None unless only a part of the node is reserved
    reserved_gpus: int = 0
    # Only for the partitions whose limits depend on it. None if it is not known.
    cpus_by_partition: tuple[tuple[str, int], ...] | None = None

    def cpus_of(self, partition: str) -> int | None:
        return None if self.cpus_by_partition is None else dict(self.cpus_by_partition).get(partition, 0)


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
    cpus_per_core: int = 1
    owned: bool = False  # kept for one user, or for one MCS label, while their jobs run
    keeps_cores_for_gpus: bool = False  # RestrictedCoresPerGPU
    shows_select_linear: bool = False  # only slurmrestd's nodes tell it, and only while they are allocated
    claims: Claims = Claims()
    follows_text: bool = False  # scontrol printed it after free text, of which it could be a line

    @property
    def usable_cpus(self) -> int:
        return self.cpus - self.system_cpus

    @property
    def gpus(self) -> int:
        return sum(gres.total for gres in self.gres if gres.name == "gpu")


class Outage(Struct, frozen=True, gc=False):
    """A stretch of time in which a node is out of service."""

    node: str
    start: int
    end: int | None  # None while it lasts
    state: str  # down, drained or draining
    reason: str
    set_by: str | None = None
