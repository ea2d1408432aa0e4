"""Follows each run from the job list to its record in accounting, so that it counts once.

    open ──leaves the list, or ends there──► unconfirmed ──its record arrives──► closed

A run that was never listed goes straight to closed. Consumption is counted while a run is open, and set
right when its record arrives. A closed run is remembered for as long as a query could show it again.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.history.changes import Changes, Consumption
from otel_slurm.history.followed import FollowedRun, run_of, share_equal_parts
from otel_slurm.history.user_names import restore_user
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run
from otel_slurm.state.tables import Tables

# In other states, such as completing, squeue hides whether it shows the old run or the next.
_CLOCK_RUNS = frozenset(("running", "stopped", "signaling", "resizing"))
_ROUNDING = 2  # seconds by which two job lists may differ, without a run being saved again


class Listing(NamedTuple):
    """The circumstances of one job list."""

    asked_at: int
    answered_by: int
    previous: int | None  # when the last one was asked for; None makes this one the baseline
    origin: int  # when history began
    horizon: int  # runs that ended before this are forgotten, so they must not count again
    whole: bool  # no row was left out


class _RunKey(Struct, frozen=True, array_like=True, gc=False):
    """Names a run. It takes half the memory of a tuple, and `array_like` has it stored as one."""

    id: int
    submit: int


class RunLedger:
    def __init__(self, tables: Tables, last_listing: int | None) -> None:
        self._open = tables.open("open_runs", int, FollowedRun, partial(share_equal_parts, {}))  # by job id
        self._unconfirmed = tables.open("unconfirmed_runs", int, list[FollowedRun])
        self._closed = tables.open("closed_runs", _RunKey, int)  # when each ended
        self.resized: list[int] = []  # the jobs whose size the last job list showed to have changed
        for followed in self._open.rows.values():
            if followed.clock_start is not None and last_listing:
                followed.count_until(last_listing - followed.clock_start)  # as before the restart

    # The job list

    def read_listing(self, jobs: Iterator[Job], listing: Listing, changes: Changes) -> None:
        """Follows the runs in one job list. `jobs` are those that are not pending."""
        unlisted, self.resized = set(self._open.rows), []
        for job in jobs:
            followed = self._open.rows.get(job.id)
            if followed and _is_a_later_run(job, followed.run):
                self._leave_open(job.id, listing)
                followed = None
            unlisted.discard(job.id)
            if followed := followed or self._begin_to_follow(job, listing, changes):
                if not followed.run.user:
                    restore_user(followed, job.spec.user)
                self._update(followed, job, listing, changes)
        for job_id in unlisted:
            if listing.whole:
                self._leave_open(job_id, listing)
            else:
                self._stop_clock(self._open.rows[job_id])

    def _begin_to_follow(self, job: Job, listing: Listing, changes: Changes) -> FollowedRun | None:
        """Opens the job's run. Returns None if it has not begun, or has been counted already."""
        spec = job.spec
        if spec.finished:
            if job.end and job.end < listing.horizon and job.id not in self._unconfirmed.rows:
                return None
        elif spec.state not in _CLOCK_RUNS and spec.state != "suspended":
            return None
        key = _RunKey(job.id, job.submit or 0)
        closed_at = self._closed.rows.get(key)
        if closed_at is not None and not (job.nodes and (job.start or 0) > closed_at):
            return None
        for followed in self._unconfirmed.rows.get(job.id, ()):
            if not _is_a_later_run(job, followed.run):
                if followed.run.end or followed.ended_reported:
                    return None
                self._remove_unconfirmed(followed)  # it was only missing from a list
                self._open.put(job.id, followed)
                return followed
        run, is_baseline = run_of(job, listing.asked_at), listing.previous is None
        # Times are whole seconds. What the first list already shows happened before history began.
        counted_from = listing.origin + 1 if is_baseline else listing.origin
        if run.end and run.end < counted_from:
            if run.end >= listing.horizon:
                self._closed.put(key, run.end)
            return None
        if run.start and run.start >= counted_from:
            changes.runs_started.append(run)
        before = min(job.elapsed or 0, max(0, listing.origin - run.start)) if run.start else 0
        followed = FollowedRun(run=run, seconds=before, before_origin=before, held_since=before)
        self._open.put(job.id, followed)
        return followed

    def _update(self, followed: FollowedRun, job: Job, listing: Listing, changes: Changes) -> None:
        """Counts an open run's time since the last job list, and notes a resize or its end."""
        spec, elapsed = job.spec, job.elapsed or 0
        is_ticking = spec.state in _CLOCK_RUNS
        # Mostly they are the same object, which `!=` would still compare item by item.
        has_changed = (
            spec.resources is not followed.run.resources and spec.resources != followed.run.resources
        )
        if has_changed and (is_ticking or spec.state == "suspended"):
            followed.resize(run_of(job, listing.asked_at))
            self._open.put(job.id, followed)
            self.resized.append(job.id)
        if is_ticking and job.elapsed is not None and not job.elapsed_is_age:
            clock_start = _clock_start(followed.clock_start, job.start, elapsed, listing)
            if clock_start != followed.clock_start:
                followed.clock_start = clock_start
                self._open.put(job.id, followed)
            changes.consumed.append(followed.count_until(listing.asked_at - clock_start))
            return
        self._stop_clock(followed)
        if is_ticking:  # its time is not known yet, but its series can begin
            changes.consumed.append(Consumption(followed.run, 0))
        if (spec.finished or spec.state == "suspended") and job.nodes and elapsed != followed.seconds:
            changes.consumed.append(followed.count_until(elapsed))
            self._open.put(job.id, followed)
        if spec.finished:
            last = run_of(job, listing.asked_at)
            held = followed.run  # while a job completes, its nodes leave it one by one
            followed.run = replace(last, resources=held.resources, billing=held.billing, nodes=held.nodes)
            self._leave_open(job.id, listing)

    def _stop_clock(self, followed: FollowedRun) -> None:
        if followed.clock_start is not None:
            followed.clock_start = None
            self._open.put(followed.run.id, followed)

    def _leave_open(self, job_id: int, listing: Listing) -> None:
        """Moves a run from open to unconfirmed."""
        followed = self._open.pop(job_id)
        followed.clock_start, followed.over_by = None, listing.asked_at
        followed.last_listed = followed.run.end or listing.previous or listing.asked_at
        self._unconfirmed.put(job_id, [*self._unconfirmed.rows.get(job_id, ()), followed])

    # Runs whose record has not arrived

    def unconfirmed(self) -> list[FollowedRun]:
        return [followed for runs in self._unconfirmed.rows.values() for followed in runs]

    def save_unconfirmed(self, followed: FollowedRun) -> None:
        self._unconfirmed.put(followed.run.id, self._unconfirmed.rows[followed.run.id])

    def close_unconfirmed(self, followed: FollowedRun) -> None:
        """Closes a run without waiting any longer for its record."""
        self._remove_unconfirmed(followed)
        self._closed.put(_RunKey(followed.run.id, followed.run.submit), followed.run.end or followed.over_by)

    def _remove_unconfirmed(self, followed: FollowedRun) -> None:
        job_id = followed.run.id
        if others := [other for other in self._unconfirmed.rows[job_id] if other is not followed]:
            self._unconfirmed.put(job_id, others)
        else:
            self._unconfirmed.pop(job_id)

    # Accounting

    def is_closed(self, record: Run) -> bool:
        return _RunKey(record.id, record.submit) in self._closed.rows

    def find(self, record: Run, now: int) -> FollowedRun | None:
        """Finds the open or unconfirmed run that this record belongs to."""
        candidates = [(other, other.last_listed) for other in self._unconfirmed.rows.get(record.id, ())]
        if still_open := self._open.rows.get(record.id):
            candidates.append((still_open, now))
        exact = (followed for followed, _ in candidates if followed.run.submit == record.submit)
        # After a resize, accounting files the rest of a run under the time of the resize.
        resized = (followed for followed, seen in candidates if followed.run.submit < record.submit <= seen)
        return next(exact, None) or next(resized, None)

    def unrecorded_before(self, record: Run) -> Run | None:
        """A listed run of the same job that ended before this one, and whose record has not come."""
        runs = [*self._unconfirmed.rows.get(record.id, ()), self._open.rows.get(record.id)]
        earlier = (one.run for one in runs if one and max(one.run.submit, one.recorded_until) < record.submit)
        return next(earlier, None)

    def close(self, record: Run, followed: FollowedRun | None, origin: int, changes: Changes) -> None:
        """Closes a run with its record, and corrects the counted consumption to equal that record."""
        assert record.end
        if followed and not followed.run.user:
            restore_user(followed, record.user)
        if followed and followed.run.submit == record.submit:
            submit = followed.run.submit  # the job list's own, which many jobs share
            before_origin = followed.before_origin
        else:
            submit = record.submit
            before_origin = max(0, origin - (record.start or origin))
        seconds = recorded = max(0, record.elapsed - before_origin)
        for counted in followed.counted() if followed else ():
            if _charged_as(counted.run) == _charged_as(record):
                seconds -= counted.seconds  # one entry, so that the listed run is freed at once
            else:
                changes.consumed.append(Consumption(counted.run, -counted.seconds))
        changes.consumed.append(Consumption(record, seconds))
        self._closed.put(_RunKey(record.id, submit), record.end)
        if not followed:
            return
        is_open = self._open.rows.get(record.id) is followed
        if record.state == "resizing":  # it goes on, and its next record will set the rest right
            changes.consumed.append(followed.go_on_after_record(recorded, record.end))
            followed.last_listed = max(followed.last_listed, record.end)
            if is_open:
                self._open.put(record.id, followed)
            else:
                self.save_unconfirmed(followed)
            return
        if is_open:
            self._open.pop(record.id)
        else:
            self._remove_unconfirmed(followed)
        self._closed.put(_RunKey(record.id, followed.run.submit), record.end)

    def highest_closed_id(self) -> int:
        return max((key.id for key in self._closed.rows), default=0)

    def set_back(self, now: int) -> None:
        """Ends the waits that would begin in the future, after a clock was set back."""
        for followed in self.unconfirmed():
            if followed.over_by > now:
                followed.over_by = now
                self.save_unconfirmed(followed)

    def forget(self, horizon: int) -> None:
        for key in [key for key, end in self._closed.rows.items() if end < horizon]:
            self._closed.pop(key)


_charged_as = attrgetter("account", "user", "partition", "qos", "resources", "billing")


def _clock_start(known: int | None, start: int | None, elapsed: int, listing: Listing) -> int:
    """When a running job would have started, had it never been suspended."""
    if start and listing.asked_at - start <= elapsed:
        return start
    # The list was made at some moment between these. The latest errs on the low side, as a counter must.
    earliest, latest = listing.asked_at - elapsed, listing.answered_by - elapsed
    return known if known is not None and earliest <= known <= latest + _ROUNDING else latest


def _is_a_later_run(job: Job, run: Run) -> bool:
    if (job.submit or 0) != run.submit:
        return True
    has_begun = job.spec.state in _CLOCK_RUNS or job.spec.finished
    return has_begun and job.spec.restarts != run.restarts and job.start != run.start
