"""What one reading holds, whichever backend it came from."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from otel_slurm.model.accounts import Limit, Share, UserLimit
from otel_slurm.model.cluster import License, Partition, Reservation, SlurmSettings
from otel_slurm.model.jobs import Job
from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.model.nodes import Node
from otel_slurm.model.outages import Outage
from otel_slurm.model.runs import AccountedRuns, StepUsage
from otel_slurm.model.scheduler import Controller, Diag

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
    "user_limits",
    "accounting",
    "outages",
    "usage",
    "job_names",
    "cgroups",
    "gpus",
]
ESSENTIAL: tuple[SourceName, ...] = ("jobs", "nodes")
FROM_ACCOUNTING: tuple[SourceName, ...] = ("accounting", "outages")
# These are read each slow_interval, and all others at every reading.
ON_SLOW_INTERVAL: tuple[SourceName, ...] = (
    "config",
    "partitions",
    "reservations",
    "licenses",
    "shares",
    "limits",
    "usage",
)


class Shortfall(NamedTuple):
    """A known way in which a source's numbers are incomplete."""

    source: str
    reason: str
    remedy: str


class SourceStatus(Struct, frozen=True):
    error: str | None
    duration: float
    age: float | None  # since the last success
    remedy: str = ""  # for the error


class Snapshot(Struct, kw_only=True):
    """A field named after a source means something only where `has` says so."""

    cluster: str
    time: float
    clock_offset: float = 0.0  # moves the times of a recording to now
    status: Mapping[SourceName, SourceStatus] = {}
    fresh: frozenset[SourceName] = frozenset()  # the sources that answered, or failed, for this reading
    not_offered: frozenset[SourceName] = frozenset()
    pending: frozenset[SourceName] = frozenset()  # asked for the first time, and still to answer
    shortfalls: Sequence[Shortfall] = ()
    # What PrivateData hides from ordinary users, as last read. None until it has been read.
    private_data: frozenset[str] | None = None
    jobs: Sequence[Job] = ()
    nodes: Sequence[Node] = ()
    diag: Diag = Diag()
    ping: Sequence[Controller] = ()
    config: SlurmSettings = SlurmSettings()
    partitions: Sequence[Partition] = ()
    reservations: Sequence[Reservation] = ()
    licenses: Sequence[License] = ()
    shares: Sequence[Share] = ()
    limits: Sequence[Limit] = ()
    user_limits: Sequence[UserLimit] = ()
    accounting: AccountedRuns | None = None  # only in the reading in which it is fresh
    outages: Sequence[Outage] = ()
    usage: Sequence[StepUsage] = ()
    job_names: Sequence[tuple[int, str]] = ()
    cgroups: Sequence[NodeJob] = ()  # these two are a compute node's
    gpus: Sequence[JobGpu] = ()

    def has(self, source: SourceName) -> bool:
        status = self.status.get(source)
        return status is not None and status.error is None

    def is_short(self, source: SourceName, reason: str) -> bool:
        return any((short.source, short.reason) == (source, reason) for short in self.shortfalls)
