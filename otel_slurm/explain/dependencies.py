"""The jobs that a job waits for, and whether a chain of them can still end."""

from collections import Counter
from collections.abc import Iterator

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import Awaited
from otel_slurm.explain.todays_runs import todays_runs
from otel_slurm.model.job_records import JobId, JobRecord
from otel_slurm.slurm.formats.job_ids import Dependency, parse_dependencies

_STATES_LOOKED_UP = 10  # each job is a query, as in a chain
_LONGEST_CHAIN = 100


def awaited_jobs(record: JobRecord, lookup: Lookup) -> Iterator[Awaited]:
    if record.dependency is None:
        lookup.note_unknown("dependencies", "the recording does not hold them")
    for index, dependency in enumerate(parse_dependencies(record.dependency or "")):
        other = dependency.job
        yield Awaited(
            type=dependency.kind,
            id=str(other) if other else None,
            delay=dependency.delay,
            failed=dependency.failed,
            states=_states_of(other, lookup) if other and index < _STATES_LOOKED_UP else None,
        )


def any_suffices(record: JobRecord) -> bool:
    return "?" in (record.dependency or "")


def dead_end(record: JobRecord, lookup: Lookup) -> str | None:
    """Says why the job will never start, if a dependency has failed anywhere up its chain."""
    chain = _Walk(lookup).failed_chain(record)
    if not chain:
        return None
    *between, first = chain
    states = _states_of(first, lookup) or {}
    ending = f" ({', '.join(states).replace('_', ' ')})" if states else ""
    text = f"It will never start, because job {first}{ending} did not end as the job after it requires."
    if not between:
        return f"{text} Cancel it, or run `scontrol update jobid={_for_commands(record)} dependency=`."
    return (
        f"{text} That holds job {between[-1]}, for which this one waits"
        f"{f' through job {between[0]}' if between[1:] else ''}. "
        f"Cancel them, or run `scontrol update jobid={between[-1]} dependency=`."
    )


def _for_commands(record: JobRecord) -> str:
    name = str(record.identity)
    return str(record.job.array_id) if "[" in name else name


class _Walk:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._chains: dict[JobId, list[JobId]] = {}

    def failed_chain(self, record: JobRecord) -> list[JobId]:
        """The jobs from the one that `record` waits for to the one that ended wrongly; empty if none did."""
        dependencies = parse_dependencies(record.dependency or "")
        chains = map(self._through, sorted(dependencies, key=lambda dependency: not dependency.failed))
        if not any_suffices(record):
            return next(filter(None, chains), [])
        alternatives = list(chains)
        return alternatives[0] if alternatives and all(alternatives) else []

    def _through(self, dependency: Dependency) -> list[JobId]:
        if not (job := dependency.job):
            return []
        if dependency.failed:
            return [job]
        if job not in self._chains:
            if len(self._chains) >= _LONGEST_CHAIN:
                self._lookup.note_unknown("dependencies", f"only {_LONGEST_CHAIN} jobs were followed")
                return []
            self._chains[job] = []  # also ends a circle
            self._chains[job] = self._behind(job, every_task=dependency.kind == "aftercorr")
        return self._chains[job]

    def _behind(self, job: JobId, every_task: bool) -> list[JobId]:
        """One task that never starts holds what waits for its array, unless each task waits for its own."""
        records = self._lookup.records(job) or ()
        chains = [self.failed_chain(r) if r.job.spec.state == "pending" else [] for r in records]
        chain = next(filter(None, chains), [])
        return [job, *chain] if chain and (all(chains) or not every_task) else []


def _states_of(other: JobId, lookup: Lookup) -> dict[str, int] | None:
    states: Counter[str] = Counter()
    for record in lookup.records(other) or ():
        states[record.job.spec.state] += record.job.tasks if other.task is None else 1
    if not states:
        jobs = todays_runs(other.number, [], lookup.past_runs(other) or ())
        states.update((runs[-1].run.end and runs[-1].run.state) or "unknown" for runs in jobs.values())
    return dict(states) or None
