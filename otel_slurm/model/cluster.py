"""What a site has set up: partitions, reservations, licences and Slurm's settings."""

from typing import NamedTuple

from msgspec import Struct


class DefaultMemory(NamedTuple):
    """The memory of a job that asks for none."""

    amount: int
    per: str  # "cpu" or "node"


class Partition(Struct, frozen=True):
    name: str
    state: str | None
    max_time: int | None
    default_time: int | None
    restricted: bool = False  # RootOnly or ReqResv
    exclusive: str = ""  # "node" if each job takes whole nodes, "user" if each user does
    jobs_per_cpu: int = 1  # the count of OverSubscribe
    forces_sharing: bool = False  # OverSubscribe=FORCE
    max_nodes: int | None = None  # for a job
    max_cpus_per_node: int | None = None  # for all its jobs together, like the next
    max_cpus_per_socket: int | None = None
    counts_memory: bool | None = None  # None leaves it to the cluster's setting, like the next
    default_memory: DefaultMemory | None = None
    whole_blocks: bool = False  # Exclusive=TOPO
    sharing_known: bool = True  # the API v0.0.38 lacks OverSubscribe
    node_list: str = ""

    @property
    def is_closed(self) -> bool:
        """Whether the partition starts no job."""
        return self.state not in ("up", None) or self.max_nodes == 0

    @property
    def depends_on_its_jobs(self) -> bool:
        """Whether a job can start on a node depends on which of the node's jobs are this partition's."""
        limited = self.max_cpus_per_node is not None or self.max_cpus_per_socket is not None
        return limited or self.jobs_per_cpu > 1 or self.forces_sharing


class SlurmSettings(Struct, frozen=True, kw_only=True):
    """The little that the agent needs from Slurm's configuration."""

    name: str | None = None
    version: str | None = None
    max_jobs: int | None = None
    min_job_age: int | None = None
    tracks_gpus: bool | None = None
    has_scrontab: bool | None = None
    hidden: frozenset[str] | None = None  # the PrivateData words that apply to the agent's user
    private_data: frozenset[str] | None = None  # those that apply to ordinary users; None if not told
    whole_nodes: bool = False  # select/linear
    counts_memory: bool | None = None  # memory is a consumable resource
    default_memory: DefaultMemory | None = None
    shows_cloud_nodes: bool | None = None  # 22.05 can hide those that are powered down


class Reservation(Struct, frozen=True):
    name: str
    nodes: int
    start: int | None
    end: int | None
    node_list: str = ""
    parts: tuple[tuple[str, int], ...] = ()  # each node and its reserved cores; empty if it has whole nodes
    gpus: int = 0  # on all its parts together
    uneven: bool = False  # Slurm gave only a sum for several nodes, so their parts may differ from ours
    floating: bool = False  # its start moves with the clock, so it never begins
    has_licenses: bool = False

    def is_upcoming(self, now: float) -> bool:
        return self.floating or (self.start or 0) > now

    def is_over(self, now: float) -> bool:
        return not self.floating and self.end is not None and self.end <= now

    def is_active(self, now: float) -> bool:
        return not (self.is_upcoming(now) or self.is_over(now))


class License(Struct, frozen=True):
    name: str
    total: int | None  # None if unlimited, like `free`
    used: int
    free: int | None  # as Slurm counts it: with those that are reserved
    reserved: int | None
    remote: bool
    layered: bool = False  # a hierarchical resource, of which each part belongs to some nodes
