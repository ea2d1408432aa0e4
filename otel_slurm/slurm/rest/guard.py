"""Protects slurmrestd, which builds a job list whole in memory: about 140 MB for each 1,000 jobs."""

import threading
import time
from collections.abc import Callable

from otel_slurm.errors import NotOffered, SourceError
from otel_slurm.slurm.rest import jobs, scheduler
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.slurm.source import Query, TimedOut

_LONGEST_PAUSE = 1800
# /jobs/state is about fifty times cheaper than /jobs for each entry, but has one for each array task.
_TASKS_PER_RECORD = 10


class JobGuard:
    def __init__(self, api: Api, max_jobs: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._max_jobs = max_jobs
        self._clock = clock
        self._in_flight = threading.Lock()
        self._pause = 0.0
        self._paused_until = 0.0

    def ask_for_jobs(self, query: Query) -> Envelope:
        if not self._in_flight.acquire(timeout=max(0, query.remaining())):
            raise SourceError("an earlier job request to slurmrestd is still in flight")
        try:
            if (wait := self._paused_until - self._clock()) > 0:
                raise SourceError(f"slurmrestd timed out on jobs; it is not asked again for {wait:.0f} s")
            return self._ask(query)
        finally:
            self._in_flight.release()

    def _ask(self, query: Query) -> Envelope:
        stats = scheduler.parse_diag(self._api.get("diag", "/slurm/{}/diag", query)).value.stats
        tasks = stats.get("jobs_pending", 0) + stats.get("jobs_running", 0)
        try:
            if (records := self._records(tasks, query)) > self._max_jobs:
                raise SourceError(
                    f"Slurm holds about {records} jobs, more than rest.max_jobs ({self._max_jobs}); "
                    "listing them could exhaust slurmrestd, so use Slurm's commands, or raise the limit"
                )
            envelope = self._api.get("jobs", "/slurm/{}/jobs", query)
        except TimedOut:
            # slurmrestd goes on working after we hang up, so asking again would pile requests up.
            self._pause = min(2 * (self._pause or query.timeout), max(_LONGEST_PAUSE, query.timeout))
            self._paused_until = self._clock() + self._pause
            raise
        self._pause = 0
        return envelope

    def _records(self, tasks: int, query: Query) -> int:
        """Exact where that is cheap, and else the scheduler's count, which takes an array as its tasks."""
        if tasks > self._max_jobs * _TASKS_PER_RECORD:
            return tasks
        try:
            states = self._api.get("job_states", "/slurm/{}/jobs/state/", query, since=40, optional=True)
        except NotOffered:
            return tasks
        return jobs.count_records(rows(states.jobs, "jobs"))
