"""Answers a report's questions from the generated history, which repeats every four weeks up to now."""

import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from otel_slurm.model.job_records import Identity, JobRecord
from otel_slurm.model.jobs import Job
from otel_slurm.model.nodes import Outage
from otel_slurm.model.periods import Charge, ClusterSize, DatabaseFacts, ListedRun, RunKey, RunsQuery
from otel_slurm.model.scheduling import QosRules
from otel_slurm.model.snapshot import SourceName
from otel_slurm.report.demo.history import LENGTH, OUTAGES, generate_runs
from otel_slurm.report.period import DAY
from otel_slurm.slurm.backend import Backend, Parsed, PollContext, Unparsed
from otel_slurm.support.errors import NotOffered

_FIRST_MONDAY = 1_767_571_200  # 2026-01-05, in UTC
_IDS_PER_ROUND = 10_000
_LONGEST_STAY = 7 * DAY  # from a job's submission to its end


class DemoBackend:
    runs_per_query = 20_000

    def __init__(self, recording: Backend) -> None:
        """The recording tells what the cluster is like."""
        self._recording = recording
        self._runs = generate_runs()
        self._now = int(time.time())

    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        recorded = self._recording.read(name, PollContext(poll.timeout))  # its time must not set the clock
        return Parsed(self._live_jobs(recorded.value[0])) if name == "jobs" else recorded

    def cluster_name(self) -> str | None:
        return self._recording.cluster_name()

    def close(self) -> None:
        self._recording.close()

    def facts(self, poll: PollContext) -> DatabaseFacts:
        return DatabaseFacts(
            True, is_coordinator=False, private_data=frozenset(), retention={}, tracks_gpus=True
        )

    def runs(self, query: RunsQuery, poll: PollContext) -> Unparsed[list[ListedRun]]:
        return lambda: Parsed(
            [run for run in self._around(query.start, query.end) if _is_asked_for(run, query)]
        )

    def with_use(self, runs: list[ListedRun], poll: PollContext) -> Parsed[list[ListedRun]]:
        return Parsed(runs)

    def suspended_before(
        self, runs: Sequence[ListedRun], moment: int, poll: PollContext
    ) -> Mapping[RunKey, int]:
        return {run.key: 0 for run in runs}

    def records(self, number: int, poll: PollContext) -> Parsed[list[JobRecord]]:
        jobs = (job for job in self.read("jobs", poll).value if job.id == number)
        return Parsed(
            [JobRecord(job=job, identity=Identity(number), uid=None, reason_text="") for job in jobs]
        )

    def qos_rules(self, poll: PollContext) -> dict[str, QosRules]:
        raise NotOffered("the demo has only the QOS of its runs")

    def outages(self, start: int, end: int, poll: PollContext) -> Parsed[list[Outage]]:
        found = [
            replace(outage, start=outage.start + began, end=(outage.end or 0) + began)
            for began in _rounds(start, end)
            for outage in OUTAGES
        ]
        return Parsed([outage for outage in found if outage.start <= end and start <= (outage.end or 0)])

    def sizes(self, since: int, poll: PollContext) -> list[ClusterSize]:
        nodes = self.read("nodes", poll).value
        return [ClusterSize(_FIRST_MONDAY, None, sum(n.cpus for n in nodes), sum(n.gpus for n in nodes))]

    def account_parents(self, poll: PollContext) -> Mapping[str, str]:
        return {"root": ""} | {run.account: "root" for run in self._runs}

    def has_reservations(self, start: int, end: int, poll: PollContext) -> bool:
        return False

    def charges(self, start: int, end: int, poll: PollContext) -> list[Charge]:
        raise AssertionError("it is asked only where there are reservations")

    def _live_jobs(self, pattern: Job) -> list[Job]:
        unfinished = (run for run in self._around(self._now, self._now) if not run.end)
        return [replace(pattern, id=run.id, submit=run.submit) for run in unfinished]

    def _around(self, start: int, end: int) -> list[ListedRun]:
        """Includes every run that was queued or running between these times."""
        found: list[ListedRun] = []
        for began in _rounds(start, end):
            first, last = (
                bisect_left(self._runs, moment - began, key=lambda run: run.submit)
                for moment in (start - _LONGEST_STAY, min(end, self._now))
            )
            found += (self._as_of_now(run, began) for run in self._runs[first:last])
        return found

    def _as_of_now(self, run: ListedRun, began: int) -> ListedRun:
        job_id = _IDS_PER_ROUND * (1 + (began - _FIRST_MONDAY) // LENGTH) + run.id
        submit, start, end = (began + (moment or 0) for moment in (run.submit, run.start, run.end))
        run = replace(
            run, id=job_id, shown_id=str(job_id), submit=submit, eligible=submit, start=start, end=end
        )
        if end <= self._now:
            return run
        run = replace(run, end=None, cpu_time=None, peak_memory=None, exit_code=None)
        if start <= self._now:
            return replace(run, state="running", elapsed=self._now - start)
        return replace(run, state="pending", start=None, elapsed=0, nodes="")


def _rounds(start: int, end: int) -> range:
    """When each repetition began that may reach between these times."""
    first = max(0, (start - _LONGEST_STAY - _FIRST_MONDAY) // LENGTH)
    return range(_FIRST_MONDAY + first * LENGTH, end + 1, LENGTH)


def _is_asked_for(run: ListedRun, query: RunsQuery) -> bool:
    if not query.states:
        return run.submit < query.end <= (run.end or query.end)
    if query.states == ("running",):
        return run.start is not None and run.start < query.end <= (run.end or query.end)
    return run.state in query.states and run.end is not None and query.start <= run.end <= query.end
