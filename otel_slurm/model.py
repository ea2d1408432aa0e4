"""What one reading of a cluster holds, whichever source it came from.

Times are Unix seconds, durations seconds, memory bytes. None means unknown or unlimited.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

SourceName = Literal[
    "jobs",
    "nodes",
    "diag",
    "ping",
    "config",
    "partitions",
    "reservations",
    "licenses",
    "shares",
    "limits",
    "accounting",
    "usage",
    "job_names",
]

ESSENTIAL: tuple[SourceName, ...] = ("jobs", "nodes")

NONE = "none"  # a missing account, QOS or parent
ANY = "any"  # a GPU without a type

FINISHED_STATES = (
    "completed",
    "cancelled",
    "failed",
    "timeout",
    "node_fail",
    "preempted",
    "boot_fail",
    "deadline",
    "out_of_memory",
)
# In the order in which squeue prefers them to the base state.
JOB_FLAGS = (
    "completing",
    "stage_out",
    "configuring",
    "expediting",
    "resizing",
    "requeued",
    "requeue_fed",
    "requeue_hold",
    "special_exit",
    "stopped",
    "revoked",
    "resv_del_hold",
    "signaling",
)
JOB_STATES = ("pending", "running", "suspended", *FINISHED_STATES, *(f for f in JOB_FLAGS if f != "revoked"))
CAUSES = ("capacity", "limit", "dependency", "held", "deferred", "other")


class JobSpec(Struct, frozen=True, eq=False, kw_only=True):
    """What alike jobs have in common. They share one object, which compares by identity."""

    state: str
    partitions: tuple[str, ...]
    account: str
    qos: tuple[str, ...]
    user: str
    reason: str  # from a bounded set
    cause: str
    resources: Mapping[str, int]  # of one task: requested while pending, allocated afterwards
    gpus: Mapping[str, int]  # by type; sums to resources["gpu"]
    gpus_estimated: bool
    time_limit: int | None
    restarts: int
    constraints: str
    reservation: str

    @property
    def finished(self) -> bool:
        return self.state in FINISHED_STATES


class Job(Struct, gc=False):
    """One record of the controller. The unstarted tasks of an array share a record."""

    id: int
    spec: JobSpec
    tasks: int
    array_id: int | None
    submit: int | None
    eligible: int | None
    start: int | None  # an estimate while pending
    elapsed: int | None  # without the time spent suspended
    nodes: str  # a host list; empty if the job has not run

    @property
    def first_node(self) -> str:
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", self.nodes).partition(",")[0]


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


class Partition(Struct, frozen=True):
    name: str
    state: str | None
    max_time: int | None
    default_time: int | None


class Site(Struct, frozen=True, kw_only=True):
    """The little that the agent needs from Slurm's configuration."""

    name: str | None = None
    version: str | None = None
    max_jobs: int | None = None
    min_job_age: int | None = None
    tracks_gpus: bool | None = None
    hidden: frozenset[str] | None = None  # the PrivateData words that apply to the agent's user


class RpcTotal(NamedTuple):
    calls: int
    microseconds: int


class Diag(Struct, frozen=True, kw_only=True):
    since: int | None = None  # Slurm's last reset of its counters
    stats: Mapping[str, int] = {}  # under slurmrestd's names; times in microseconds
    exits: Mapping[tuple[str, str], int] = {}  # by scheduler and reason
    rpcs: Mapping[str, RpcTotal] = {}
    user_rpcs: Mapping[str, RpcTotal] = {}


class Controller(Struct, frozen=True):
    host: str
    mode: str  # primary, backup, backup1, ...
    up: bool
    latency: float | None


class Reservation(Struct, frozen=True):
    name: str
    nodes: int
    start: int | None
    end: int | None


class License(Struct, frozen=True):
    name: str
    total: int
    used: int
    free: int
    reserved: int | None
    remote: bool


class Share(Struct, frozen=True, kw_only=True):
    """One association of the fair-share tree: an account, or a user within it."""

    account: str
    parent: str
    user: str | None
    partition: str | None
    share: float | None
    usage: float | None
    level: float | None
    factor: float | None


class Limit(Struct, frozen=True):
    scope: Literal["account", "qos"]
    owner: str
    name: str
    resource: str
    gpu_type: str
    value: float
    used: float | None


class Run(Struct, frozen=True, kw_only=True):
    """A finished run of a job, as accounting has it."""

    id: int
    start: int
    end: int
    elapsed: int
    account: str
    partition: str
    qos: str
    user: str
    cpus: int
    memory: int | None
    cpu_time: float | None
    peak_memory: int | None


class StepUsage(Struct, frozen=True):
    job_id: int
    step: str
    cpu_time: float
    memory: int


class Shortfall(NamedTuple):
    """A known way in which a source's numbers are too low."""

    source: str
    reason: str
    remedy: str


class SourceStatus(Struct, frozen=True):
    error: str | None
    duration: float
    age: float | None  # since the last success


class Snapshot(Struct, kw_only=True):
    """A field named after a source means something only where `has` says so."""

    cluster: str
    time: float
    clock_offset: float = 0.0  # moves the times of a recording to now
    status: Mapping[SourceName, SourceStatus] = {}
    shortfalls: Sequence[Shortfall] = ()
    jobs: Sequence[Job] = ()
    nodes: Sequence[Node] = ()
    diag: Diag = Diag()
    ping: Sequence[Controller] = ()
    config: Site = Site()
    partitions: Sequence[Partition] = ()
    reservations: Sequence[Reservation] = ()
    licenses: Sequence[License] = ()
    shares: Sequence[Share] = ()
    limits: Sequence[Limit] = ()
    accounting: Sequence[Run] = ()  # the runs that no earlier reading had
    usage: Sequence[StepUsage] = ()
    job_names: Sequence[tuple[int, str]] = ()

    def has(self, source: SourceName) -> bool:
        status = self.status.get(source)
        return status is not None and status.error is None
