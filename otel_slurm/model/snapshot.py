"""What one reading holds, whichever backend it came from."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from otel_slurm.model.accounts import Limit, Share
from otel_slurm.model.cluster import License, Partition, Reservation, SlurmSettings
from otel_slurm.model.jobs import Job
from otel_slurm.model.node_jobs import NodeGpus, NodeJob
from otel_slurm.model.nodes import Node, Outage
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


class Source(NamedTuple):
    """One thing to ask Slurm for. Its answer is the Snapshot's field of the same name."""

    name: SourceName
    cadence: Literal["interval", "slow_interval"] = "interval"  # the setting that says how often it is asked
    essential: bool = False  # a reading waits for it, and a command such as `once` fails without it
    from_accounting: bool = False  # history says what to ask it for
    slow_before: str = ""  # before this release of Slurm it is costly, and goes each slow_interval

    def is_slow(self, version: str | None) -> bool:
        return self.cadence == "slow_interval" or (version is not None and version < self.slow_before)


SOURCES: Mapping[SourceName, Source] = {
    source.name: source
    for source in (
        Source("jobs", essential=True),
        Source("nodes", essential=True),
        Source("diag"),
        Source("ping"),
        Source("config", "slow_interval"),
        Source("partitions", "slow_interval"),
        Source("reservations", "slow_interval"),
        Source("licenses", "slow_interval"),
        Source("shares", "slow_interval"),
        Source("limits", "slow_interval"),
        Source("user_limits", "slow_interval"),
        Source("accounting", from_accounting=True),
        Source("outages", from_accounting=True, slow_before="23.11"),  # it scans the whole table of events
        Source("usage", "slow_interval"),
        Source("job_names"),
        Source("cgroups"),
        Source("gpus"),
    )
}
ESSENTIAL = tuple(name for name, source in SOURCES.items() if source.essential)
FROM_ACCOUNTING = tuple(name for name, source in SOURCES.items() if source.from_accounting)


class Shortfall(NamedTuple):
    """A known way in which a source's numbers are incomplete."""

    source: str  # or a family, or the part of the agent that is at fault, such as "state"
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
    name_in_slurm: str | None = None  # ClusterName, if Slurm itself has told it
    time: float  # when the reading began, on the controller's clock
    time_is_guessed: bool = False  # the controller has not answered yet, so `time` is only the host's
    host_ahead: int | None = None  # the host's clock less the controller's, in seconds
    replay_shift: float = 0.0  # moves the times of a recording to now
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
    user_limits: Sequence[Limit] = ()
    accounting: AccountedRuns | None = None  # only in the reading in which it is fresh
    outages: Sequence[Outage] = ()
    usage: Sequence[StepUsage] = ()
    job_names: Sequence[tuple[int, str]] = ()
    cgroups: Sequence[NodeJob] = ()  # these two are a compute node's
    gpus: NodeGpus = NodeGpus()

    def has(self, source: SourceName) -> bool:
        status = self.status.get(source)
        return status is not None and status.error is None

    def is_short(self, source: SourceName, reason: str) -> bool:
        return any((short.source, short.reason) == (source, reason) for short in self.shortfalls)
