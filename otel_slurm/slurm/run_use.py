"""Fetches what ended runs used, by their job ids.

slurmdbd cuts a job's steps by the window of the query, so a step that ended before the window would be
missing. Both backends therefore list the runs without their use, and ask for the steps in a second query.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import AnyRun, Run
from otel_slurm.slurm.backend import Parsed

STEPS_REPLY = "accounting_steps"  # in a recording; further batches add .2, .3 and so on
_USE_BY_STEPS = ("cpu_time", "peak_memory", "peak_node_memory", "gpu_utilization_peak", "gpu_memory_peak")


class StepsQuery(NamedTuple):
    name: str  # of the reply
    jobs: list[str]
    since: int  # keeps out earlier runs, and older jobs that had the same ids


class UseFetcher:
    def __init__(self, jobs_per_query: int) -> None:
        self._jobs_per_query = jobs_per_query
        # Windows overlap, so the runs whose use is final are kept for as long as they are listed.
        self._final: dict[tuple[int, int, int | None], Run] = {}

    def add_use(
        self, listed: Parsed[list[AnyRun]], ask: Callable[[StepsQuery], Parsed[list[Run]]]
    ) -> Parsed[list[AnyRun]]:
        """The listed runs with their use. `ask` gives the runs of some jobs, with what their steps used."""
        started = {_key(run): run for run in listed.value if run.start}
        self._final = {key: run for key, run in self._final.items() if key in started}
        measured, shortfalls = dict(self._final), dict(listed.shortfalls)
        waiting, batches = [run for key, run in started.items() if key not in measured], 0
        since = min((min(run.submit, run.start or run.submit) for run in waiting), default=0)
        while waiting:
            batch, batches = waiting[: self._jobs_per_query], batches + 1
            answer = ask(_query(batch, batches, since))
            shortfalls = answer.shortfalls | shortfalls
            wanted = set(map(_key, waiting))
            found = {_key(run): run for run in _without_lost_use(answer.value) if _key(run) in wanted}
            measured |= found
            self._final |= {key: run for key, run in found.items() if run.steps_ended}
            waiting = [run for run in waiting[len(batch) :] if _key(run) not in found]
        return Parsed([_with_use(run, measured.get(_key(run))) for run in listed.value], shortfalls)


def accounting_id(job: Job | Run) -> str:
    """What selects just this job. One task of an array has the array's own id, which would select all."""
    has_id_of_array = job.id == job.array_id and job.array_task is not None
    return f"{job.id}_{job.array_task}" if has_id_of_array else str(job.id)


def _key(run: Run) -> tuple[int, int, int | None]:
    return run.id, run.submit, run.end


def _query(runs: Sequence[Run], number: int, since: int) -> StepsQuery:
    name = STEPS_REPLY if number == 1 else f"{STEPS_REPLY}.{number}"
    return StepsQuery(name, list(dict.fromkeys(map(accounting_id, runs))), since)


def _without_lost_use(runs: Iterable[Run]) -> Iterator[Run]:
    """Slurm loses the use of a step that runs across a resize, and lists that step only before the resize."""
    lost_at = set()
    for run in sorted(runs, key=lambda run: run.submit):
        follows_loss = (run.id, run.submit) in lost_at
        if run.state == "resizing" and (follows_loss or run.cpu_time is None):
            lost_at.add((run.id, run.end))
        yield replace(run, **dict.fromkeys(_USE_BY_STEPS)) if follows_loss else run


def _with_use(run: AnyRun, measured: Run | None) -> AnyRun:
    if not measured:
        return run
    use = {name: getattr(measured, name) for name in _USE_BY_STEPS}
    return replace(run, energy=measured.energy, steps_ended=measured.steps_ended, **use)
