"""What happened since the last reading. Counters and events are two views of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import Struct

from otel_slurm.model.nodes import Outage
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Shortfall


class Consumption(Struct, array_like=True, gc=False):
    """Seconds for which a run has held its resources. Below 0, it takes back what was counted too early.

    Each running job gives one in each reading, and a Struct is made much faster than a NamedTuple.
    """

    run: Run
    seconds: int


class Requeue(NamedTuple):
    run: Run
    times: int


class FailureStreak(NamedTuple):
    """The runs in a row that failed on one node."""

    runs: int
    users: int
    weight: int  # the runs, of which only a few count for each user


@dataclass
class Changes:
    """What happened. Each thing is told once, whether the job list or accounting showed it first."""

    known: bool = False  # false if nothing could be read, so that nothing can be said
    lag: int | None = None  # how far accounting has been read behind the present; None if it is not used
    # False from a start with saved state until the totals hold all that an earlier agent can have published.
    caught_up: bool = True
    runs_started: list[Run] = field(default_factory=list)
    runs_ended: list[Run] = field(default_factory=list)  # also those after which the job was requeued
    jobs_finished: list[Run] = field(default_factory=list)  # the last run of each job that ended for good
    requeues: list[Requeue] = field(default_factory=list)
    runs_accounted: list[Run] = field(default_factory=list)  # their record in accounting has arrived
    consumed: list[Consumption] = field(default_factory=list)
    outages_started: list[Outage] = field(default_factory=list)
    outages_ended: list[Outage] = field(default_factory=list)
    shortfalls: list[Shortfall] = field(default_factory=list)

    runs_awaited: list[Run] = field(default_factory=list)  # over, but their ending waits for their record

    # These three are not changes. They say where each node stands after this reading.
    outages_in_last_day: Mapping[str, int] | None = None  # None if history failed
    failure_streaks: Mapping[str, FailureStreak] = field(default_factory=dict)
    lost_in_last_day: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # resource-seconds

    def with_only_runs(self, is_wanted: Callable[[Run], object]) -> "Changes":
        """A copy in which every list of runs lacks the unwanted ones."""
        return replace(
            self,
            runs_started=list(filter(is_wanted, self.runs_started)),
            runs_ended=list(filter(is_wanted, self.runs_ended)),
            jobs_finished=list(filter(is_wanted, self.jobs_finished)),
            runs_accounted=list(filter(is_wanted, self.runs_accounted)),
            runs_awaited=list(filter(is_wanted, self.runs_awaited)),
            requeues=[each for each in self.requeues if is_wanted(each.run)],
            consumed=[each for each in self.consumed if is_wanted(each.run)],
        )
