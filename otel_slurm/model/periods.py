"""What accounting tells about a past period, for reports."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from otel_slurm.model.runs import Run

RunKey = tuple[int, int]  # a run's job id and its submit time
RecordKind = Literal["Job", "Step", "Event", "Usage"]  # as in slurmdbd's PurgeJobAfter
# How much of each run is wanted: only who held what, where and when; its whole record; or its text too.
Detail = Literal["amounts", "record", "text"]


class ListedRun(Run, frozen=True, kw_only=True, gc=False):
    """A record of accounting. One that is still open has no end, and is pending, running or suspended."""

    shown_id: str = ""  # as squeue shows it, such as 12_3 or 12+1
    suspended: int = 0  # seconds
    name: str | None = None  # this and the next are read only for the detail "text"
    memory_per: str = ""

    @property
    def key(self) -> RunKey:
        return self.id, self.submit


class RunsQuery(NamedTuple):
    """Selects runs as `sacct --state` does.

    An end state selects the runs that ended so between `start` and `end`, and "running" those that ran at
    some time between them. No state selects all that were eligible or ran then. Do not ask for pending or
    suspended: for those, slurmdbd goes through every job that it has ever had.
    """

    states: tuple[str, ...]
    start: int
    end: int
    detail: Detail = "record"
    only_started: bool = False  # leaves out the jobs that have no nodes yet
    users: tuple[str, ...] = ()  # only saves work; the answer may hold other users' runs too


class Retention(NamedTuple):
    """How long slurmdbd keeps a kind of record."""

    number: int
    unit: str  # hours, days or months


class DatabaseFacts(NamedTuple):
    """How slurmdbd is set up, and how it treats the user who asks. None means that it does not tell."""

    is_privileged: bool  # root, SlurmUser or an operator, from whom nothing is hidden
    is_coordinator: bool
    private_data: frozenset[str] | None
    retention: Mapping[RecordKind, Retention] | None
    tracks_gpus: bool | None
    longest_query: int | None = None  # MaxQueryTimeRange, in seconds


class ClusterSize(NamedTuple):
    """What the cluster had for a time."""

    start: int
    end: int | None
    cpus: int
    gpus: int | None  # None while accounting did not track them


class Charge(NamedTuple):
    """A row of sreport. Without a user it is for the account and all below it."""

    account: str
    user: str
    resource: str
    seconds: int
