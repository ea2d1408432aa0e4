"""Sums over all jobs that last from reading to reading, so that only the jobs that changed cost time.

A family says what one cohort adds. When a job changes, what its old record added is taken away again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse
from typing import Any

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.cohorts import Cohort, cohorts_of
from otel_slurm.engine.spec import Foldable, Point
from otel_slurm.model.jobs import Job

# Whose tally it is (a queue or a pool), which of its tallies, a value, and the weight to add to that value.
Entry = tuple[str, Any, Any, int]
# What it gives must not depend on the time, or on a job's `elapsed`.
Entries = Callable[[Cohort], Iterable[Entry]]
Tallies = dict[Any, dict[Any, int]]  # of one owner. None is empty, and no weight is 0


class JobTallies:
    """Records are compared by identity: a backend hands out the same Job while Slurm's row stays the same."""

    def __init__(self) -> None:
        self._jobs: Sequence[Job] = ()
        self._new: Sequence[Cohort] = ()
        self._gone: Sequence[Cohort] = ()
        self._current: dict[Entries, dict[str, Tallies]] = {}
        self._previous: dict[Entries, dict[str, Tallies]] = {}  # still without the last change

    def move_on(self, jobs: Sequence[Job], settings: ClusterSettings, now: int) -> None:
        before, self._jobs = self._jobs, tuple(jobs)
        self._previous, self._current = self._current, {}
        new, gone = _difference(jobs, before), _difference(before, jobs)
        if not before or new is None or gone is None or len(new) + len(gone) > len(jobs):
            self._previous, new, gone = {}, [], []  # it is quicker to start again
        self._new, self._gone = cohorts_of(new, settings, now), cohorts_of(gone, settings, now)

    def of(self, entries: Entries, all_cohorts: Callable[[], Iterable[Cohort]]) -> Mapping[str, Tallies]:
        """Tallies that were not asked for in the last reading, or that raised, are made from scratch."""
        if entries not in self._current:
            owners = self._previous.pop(entries, None)
            if owners is None:
                owners = {}
                _add(owners, entries, all_cohorts(), 1)
            else:
                _add(owners, entries, self._new, 1)
                _add(owners, entries, self._gone, -1)
            self._current[entries] = owners
        return self._current[entries]


def _difference(jobs: Sequence[Job], others: Sequence[Job]) -> list[Job] | None:
    """None if `others` has a job twice. One set at a time, since each is larger than the lists."""
    known = set(others)
    return list(filterfalse(known.__contains__, jobs)) if len(known) == len(others) else None


def _add(owners: dict[str, Tallies], entries: Entries, cohorts: Iterable[Cohort], sign: int) -> None:
    for cohort in cohorts:
        for owner, name, value, weight in entries(cohort):
            tallies = owners.setdefault(owner, {})
            tally = tallies.setdefault(name, {})
            tally[value] = tally.get(value, 0) + sign * weight
            if not tally[value]:
                del tally[value]
                if not tally:
                    del tallies[name]
                if not tallies:
                    del owners[owner]


def added_up(owners: Iterable[Tallies]) -> Tallies:
    totals: Tallies = {}
    for tallies in owners:
        for name, tally in tallies.items():
            if (total := totals.get(name)) is None:
                totals[name] = tally.copy()
                continue
            for value, weight in tally.items():
                total[value] = total.get(value, 0) + weight
    return totals


def sum_points(owner: str, tallies: Tallies) -> Iterator[Point]:
    """For tallies that are named by a metric, and whose values are its attributes after the first."""
    for metric, tally in tallies.items():
        for key, total in tally.items():
            yield metric, (owner, *key), total


def breakdown(
    queues: Mapping[str, Tallies],
    points: Callable[[str, Tallies], Iterable[Point]],
    jobs_tally: Any,
) -> Foldable[Tallies]:
    """Those with the fewest jobs fold first. `jobs_tally` names a tally that has each job once."""
    return Foldable(queues, points, lambda tallies: sum(tallies.get(jobs_tally, {}).values()), added_up)
