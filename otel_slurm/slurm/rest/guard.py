"""Protects slurmrestd, which builds a job list whole in memory: about 140 MB for each 1,000 jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.rest import scheduler
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.rest.fields import Number, decode_object, decode_rows, integer
from otel_slurm.slurm.rest.replies import Envelope, GaveUpWaiting, rows
from otel_slurm.slurm.transport import TimedOut, TooLarge
from otel_slurm.support.errors import NotOffered, SourceError

_LONGEST_PAUSE = 1800
# /jobs/state is far cheaper than /jobs, but lists each array task, at a cost that grows faster than the list.
_MOST_TASKS_COUNTED = 30_000
_RECOUNT = 35  # the scheduler counts unfinished jobs every 30 s
_LISTING_TRUSTED = 900  # Slurm may reset its counters unseen, so an old listing is nothing to go by
_SUBMISSIONS = ("REQUEST_SUBMIT_BATCH_", "REQUEST_RESOURCE_ALLOCATION", "REQUEST_HET_JOB_ALLOCATION")


class _JobState(Struct):
    job_id: str | int  # RECORD, or RECORD_TASK for each task that an array's record holds


class _Started(Struct):
    jobs_started: Number = None


class _Counters(NamedTuple):
    tasks: int
    submissions: int
    starts: int

    def since(self, earlier: "_Counters") -> "_Counters":
        """One that has fallen was reset to 0."""
        pairs = zip(self, earlier, strict=True)
        return _Counters(*(now - then if now >= then else now for now, then in pairs))

    @property
    def records(self) -> int:
        """An array is one record when it is submitted, and one more for each task that starts."""
        return min(self.tasks, self.submissions or self.tasks) + self.starts


class _Listing(NamedTuple):
    records: int
    counters: _Counters
    time: float


class JobGuard:
    def __init__(self, api: Api, max_jobs: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._max_jobs = max_jobs
        self._clock = clock
        self._in_flight = threading.Lock()
        self._last: _Listing | None = None
        self._recent: deque[tuple[float, _Counters]] = deque()
        self._pause = 0.0
        self._paused_until = 0.0
        self._paused_for = ""

    def ask_for_jobs(self, poll: PollContext) -> Envelope:
        if not self._in_flight.acquire(timeout=max(0, poll.remaining())):
            raise SourceError("an earlier job request to slurmrestd is still in flight")
        try:
            if (wait := self._paused_until - self._clock()) > 0:
                raise SourceError(f"{self._paused_for}; it is not asked for jobs again for {wait:.0f} s")
            return self._ask(poll)
        finally:
            self._in_flight.release()

    def _ask(self, poll: PollContext) -> Envelope:
        counters, unfinished = _scheduler_counts(self._api.diag(poll))
        last = self._last if self._last and self._clock() - self._last.time < _LISTING_TRUSTED else None
        tasks = max(unfinished, self._lately_submitted(counters))
        try:
            if not last or last.records + counters.since(last.counters).records > self._max_jobs:
                self._last = None
                self._refuse_too_many(tasks, poll)
            envelope = self._api.jobs(poll)
        except (TimedOut, GaveUpWaiting, TooLarge) as error:
            # slurmrestd goes on working after we hang up, so asking again would pile requests up.
            self._pause = min(2 * (self._pause or poll.timeout), max(_LONGEST_PAUSE, poll.timeout))
            self._paused_until = self._clock() + self._pause
            self._paused_for = str(error)
            raise
        self._pause = 0
        self._last = _Listing(len(rows(envelope.jobs, "jobs")), counters, self._clock())
        return envelope

    def _lately_submitted(self, counters: _Counters) -> int:
        """Tasks that the scheduler's count of unfinished jobs may not hold yet."""
        self._recent.append((now := self._clock(), counters))
        while len(self._recent) > 1 and self._recent[1][0] < now - _RECOUNT:
            self._recent.popleft()
        return counters.since(self._recent[0][1]).tasks

    def _refuse_too_many(self, tasks: int, poll: PollContext) -> None:
        records = self._count_records(poll) if tasks <= _MOST_TASKS_COUNTED else None
        if (tasks if records is None else records) > self._max_jobs:
            held = f"{tasks} jobs and array tasks" if records is None else f"{records} job records"
            raise SourceError(
                f"Slurm holds {held}, more than rest.max_jobs ({self._max_jobs}); "
                "listing them could exhaust slurmrestd, so use Slurm's commands, or raise the limit"
            )

    def _count_records(self, poll: PollContext) -> int | None:
        try:
            states = self._api.get("job_states", "/slurm/{}/jobs/state/", poll, since=40, optional=True)
        except NotOffered:
            return None
        ids = decode_rows(rows(states.jobs, "jobs"), _JobState, lambda job: str(job.job_id).partition("_")[0])
        return len(set(ids.value))


def _scheduler_counts(envelope: Envelope) -> tuple[_Counters, int]:
    """The counters, and the pending and running jobs. Both take an array as its tasks."""
    diag = scheduler.parse_diag(envelope).value
    counters = _Counters(
        diag.stats.get("jobs_submitted", 0),
        sum(total.calls for name, total in diag.rpcs.items() if name.startswith(_SUBMISSIONS)),
        integer(decode_object(envelope.statistics, _Started, "statistics").jobs_started) or 0,
    )
    return counters, diag.stats.get("jobs_pending", 0) + diag.stats.get("jobs_running", 0)
