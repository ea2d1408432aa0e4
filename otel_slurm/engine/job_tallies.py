"""Sums over all jobs that last from reading to reading, so that only the jobs that changed cost time.

A family says what one cohort adds. When a job changes, what its old record added is taken away again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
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

_SLICE = 2000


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
        difference = _difference(before, self._jobs) if before else None
        if difference is None:
            self._previous = {}
        new, gone = difference or ((), ())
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


def _difference(before: Sequence[Job], jobs: Sequence[Job]) -> tuple[set[Job], set[Job]] | None:
    """The new jobs and those that are gone. None if it is quicker to start again, or a job is there twice.

    The lists are mostly in the same order, so the sets stay small if they are compared a slice at a time.
    """
    new: set[Job] = set()
    gone: set[Job] = set()
    for start in range(0, max(len(before), len(jobs)), _SLICE):
        added, taken = jobs[start : start + _SLICE], before[start : start + _SLICE]
        expected = len(new) + len(gone) + len(added) + len(taken)
        new.update(added)
        gone.update(taken)
        if len(new) + len(gone) < expected:
            return None
        in_both = gone.intersection(added) | new.intersection(taken)
        new -= in_both
        gone -= in_both
    return (new, gone) if len(new) + len(gone) <= len(jobs) else None


@lru_cache(maxsize=4096)
def _shared(key: Any) -> Any:
    """One copy of a tuple that many owners use."""
    return key


def _add(owners: dict[str, Tallies], entries: Entries, cohorts: Iterable[Cohort], sign: int) -> None:
    shrunk = set()
    for cohort in cohorts:
        for owner, name, value, weight in entries(cohort):
            tallies = owners.setdefault(owner, {})
            tally = tallies.get(name) or tallies.setdefault(_shared(name), {})
            if value not in tally:
                tally[_shared(value) if isinstance(value, tuple) else value] = 0
            tally[value] += sign * weight
            if not tally[value]:
                del tally[value]
                shrunk.add((owner, name))
    _compact(owners, shrunk)


def _compact(owners: dict[str, Tallies], shrunk: Iterable[tuple[str, Any]]) -> None:
    """Drops what is empty, and copies the rest: a dictionary that keys pass through doubles in size."""
    with_fewer_tallies = set()
    for owner, name in shrunk:
        if tally := owners[owner][name]:
            owners[owner][name] = dict(tally)
        else:
            del owners[owner][name]
            with_fewer_tallies.add(owner)
    for owner in with_fewer_tallies:
        if owners[owner]:
            owners[owner] = dict(owners[owner])
        else:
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
