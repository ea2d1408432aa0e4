"""Runs of jobs, and what they used."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct

Amount = TypeVar("Amount", int, float)


class Run(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """One run of a job, or a job that was cancelled before it ran. A requeued job has several."""

    id: int
    submit: int  # Slurm resets it at a requeue, so with the id it names the run
    account: str
    partition: str
    qos: str
    user: str
    state: str | None = None  # how it ended: a finished state, requeued or resizing
    array_id: int | None = None
    array_task: int | None = None
    tasks: int = 1  # the pending tasks of an array are cancelled as one
    nodes: str = ""  # a host list; empty if it never ran
    eligible: int | None = None
    start: int | None = None
    end: int | None = None
    elapsed: int = 0  # without the time spent suspended; a lower bound while `end` is unknown
    resources: Mapping[str, int] = {}
    gpus: Mapping[str, int] = {}  # by type
    billing: int = 0
    time_limit: int | None = None
    restarts: int | None = None
    cron: bool = False  # a scrontab entry, which Slurm requeues after every run
    exit_code: int | None = None
    signal: int | None = None
    failed_node: str | None = None
    cancelled_by: str | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    peak_node_memory: int | None = None  # an upper bound for its fullest node
    gpu_utilization_peak: int | None = None  # of its busiest task, in percent of one GPU
    gpu_memory_peak: int | None = None
    energy: int | None = None  # joules
    steps_ended: bool = True  # a job that is killed ends before its steps do, and their use comes later

    def held(self) -> Iterator[tuple[str, int]]:
        """Every resource, billing too."""
        yield from self.resources.items()
        if self.billing:
            yield "billing", self.billing


AnyRun = TypeVar("AnyRun", bound=Run)


class AccountingQuery(NamedTuple):
    """What history wants of the accounting database in one reading."""

    start: int = 0  # of the window in which the runs ended
    end: int = 0
    job_ids: tuple[int, ...] = ()  # all runs of these jobs too, whenever they ended
    steps: bool = False  # read the steps, which have the use of CPU and memory
    outages_since: int = 0
    catch_up_to: int = 0  # if this is after `end`, further windows follow, as far as time allows
    runs_per_query: int = 0  # that each of those should hold at most


class AccountedRuns(NamedTuple):
    query: AccountingQuery
    runs: Sequence[Run]
    private_data: frozenset[str] = frozenset()  # what slurmdbd shows to the agent, and not to ordinary users
    has_earlier_runs: bool = True  # a window also shows the runs that a requeue or a resize ended


class StepUsage(Struct, frozen=True):
    """What a step of a running job has used. A figure that has wrapped around is None."""

    job_id: int
    step: str
    cpu_time: float | None
    memory: int | None  # at present, so 0 once the step has ended


def known_sum(amounts: Iterable[Amount | None]) -> Amount | None:
    """The sum, or None if any of the values is unknown."""
    listed = list(amounts)
    known = [amount for amount in listed if amount is not None]
    return sum(known) if len(known) == len(listed) else None
