"""What an overview of a cluster holds."""

from collections.abc import Mapping
from typing import NamedTuple

from otel_slurm.overview.rows import Rows

States = Mapping[str, int]  # a resource's amount in each of RESOURCE_STATES


class Census(NamedTuple):
    """The jobs, or the nodes, by state."""

    counts: Mapping[str, int]  # the commonest first
    was_read: bool
    is_known: bool  # they were read, and PrivateData hides none
    in_words: str


class LargestJob(NamedTuple):
    """The most that is idle on one node. Each figure may be of another node."""

    cpus: int
    memory: int
    gpus: Mapping[str, int]  # by type, the most first; ANY stands for a job that names no type


class Pool(NamedTuple):
    name: str
    state: str | None
    resources: Mapping[str, States]
    running: int | None  # None if it is not known, like the next two
    pending: int | None
    largest_job: LargestJob | None


class GpuType(NamedTuple):
    name: str
    states: States


class Load(NamedTuple):
    jobs: int
    cpus: int
    gpus: int


class Running(NamedTuple):
    queue: str
    load: Load


class Waiting(NamedTuple):
    queue: str
    pools: str
    reason: str
    load: Load
    oldest: int | None  # seconds since it was submitted


class Fault(NamedTuple):
    node: str
    state: str
    reason: str
    age: int | None


class ClusterOverview(NamedTuple):
    name: str
    version: str | None
    queue_word: str  # Slurm's word for what the `queue` attribute holds
    jobs: Census
    nodes: Census
    waiting_for_capacity: int  # jobs
    resources: Mapping[str, States]  # empty if the nodes could not be read
    gpu_types: Rows[GpuType]
    pools: Rows[Pool]
    running: Rows[Running]
    waiting: Rows[Waiting]
    faults: Rows[Fault]
