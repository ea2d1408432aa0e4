"""The history of runs: joins each job list with what accounting has recorded."""

import math
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.history.changes import Changes
from otel_slurm.history.cursor import AccountingCursor
from otel_slurm.history.endings import Endings
from otel_slurm.history.followed import FollowedRun
from otel_slurm.history.ledger import Listing, RunLedger
from otel_slurm.history.purges import PurgeWatch
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import AccountedRuns, AccountingQuery, Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables

_PATIENCE = 300  # how long a run waits for its record, or for its steps, before what is known is reported
_STUB_PATIENCE = 30
_MEMORY = 600  # how long behind both sources a closed run is remembered
_READINGS_WAITED_FOR_JOBS = 5
_MOST_UNCONFIRMED = 100_000  # runs that ended while accounting could not be read


class HistorySettings(NamedTuple):
    mode: str  # auto, accounting or readings
    max_catch_up: int
    interval: float
    steps: bool  # something needs the runs' use of CPU and memory
    runs_per_query: int
    jobs_per_query: int  # that are asked for by id
    look_back: int = 0  # a single reading also gets the records of this many seconds before it


class Position(Struct):
    origin: int  # when history began; nothing before it is counted
    accounted_until: int  # every record that ended before this has been read
    horizon: int = 0  # see Listing
    last_listing: int | None = None
    has_read_accounting: bool = False


class RunHistory:
    def __init__(self, tables: Tables, settings: HistorySettings, flags: gaps.Gaps) -> None:
        self._settings = settings
        self._flags = flags
        self._saved = tables.open("position", str, Position)
        saved = self._saved.rows.get("runs")
        self._ledger = RunLedger(tables, saved.last_listing if saved else None)
        self._endings = Endings(tables)
        self._cursor = AccountingCursor(settings.runs_per_query)
        self._purges = PurgeWatch()
        self._read_until = 0  # the end of the last window, into which late records may still come
        self._skipped_until = 0
        self._stubs: dict[
            tuple[int, int], int
        ] = {}  # records without a partition, and when each was first seen
        self._readings_without_jobs = 0
        self._asked_by_id: dict[int, int] = {}  # in the last query, and how far records had come by then

    def position(self, now: int) -> Position:
        if "runs" not in self._saved.rows:
            self._saved.put("runs", Position(now, now - self._settings.look_back))
        return self._saved.rows["runs"]

    def next_query(self, now: int) -> AccountingQuery:
        position = self.position(now)
        self._skip_ahead_if_too_far_behind(position, now)
        start, end = self._cursor.window(position.accounted_until, now)
        if self._settings.look_back:
            end = now
        return AccountingQuery(start, end, self._overdue_jobs(position), self._settings.steps)

    def update(self, snapshot: Snapshot, changes: Changes) -> None:
        now = int(snapshot.time)
        position = self.position(now)
        position.has_read_accounting |= snapshot.has("accounting")
        expects_records = self._expects_records(snapshot, position)
        changes.known = snapshot.has("jobs") or (expects_records and snapshot.has("accounting"))
        if self._settings.mode == "accounting" and "accounting" not in snapshot.status:
            self._flags.flag(gaps.NO_ACCOUNTING, now)
            changes.known = False

        self._readings_without_jobs = 0 if snapshot.has("jobs") else self._readings_without_jobs + 1
        if snapshot.has("jobs"):
            self._read_listing(snapshot, position, expects_records, changes)
        if "accounting" in snapshot.fresh:
            if snapshot.accounting:
                self._read_records(snapshot.accounting, position, now, changes)
            else:
                self._cursor.note_failure()
        if snapshot.has("diag") and not snapshot.diag.stats.get("dbd_agent_queue_size"):
            self._cursor.note_empty_queue(now)
        if expects_records:
            changes.lag = max(0, now - max(self._read_until, position.accounted_until))
        else:
            position.accounted_until = max(position.accounted_until, now - self._settings.look_back)

        for followed in self._ledger.unconfirmed():
            self._report_without_record(followed, position, now, expects_records, changes)
        if snapshot.has("jobs"):
            self._endings.decide(snapshot.jobs, now, position.accounted_until, changes)
        self._forget(snapshot, position, now)
        self._saved.put("runs", position)

    def _expects_records(self, snapshot: Snapshot, position: Position) -> bool:
        """Also while slurmdbd is down, if it has been read before: the records will come."""
        if self._settings.mode != "auto":
            return self._settings.mode == "accounting"
        is_hidden = any(short[:2] == ("accounting", "private_data") for short in snapshot.shortfalls)
        return position.has_read_accounting and "accounting" not in snapshot.not_offered and not is_hidden

    def _read_listing(
        self, snapshot: Snapshot, position: Position, expects_records: bool, changes: Changes
    ) -> None:
        now = int(snapshot.time)
        listing = Listing(
            asked_at=now,
            answered_by=math.ceil(snapshot.time + snapshot.status["jobs"].duration),
            previous=position.last_listing,
            origin=position.origin,
            horizon=position.horizon,
            whole=not any(short[:2] == ("jobs", "bad_rows") for short in snapshot.shortfalls),
        )
        self._endings.read_listing(snapshot.jobs, now, listing.previous is None, changes)
        self._ledger.read_listing(
            (job for job in snapshot.jobs if job.spec.state != "pending"), listing, changes
        )
        position.last_listing = now
        if expects_records:
            self._purges = PurgeWatch()
            return
        if changes.requeues:
            self._flags.flag(gaps.PARTIAL_RUNS, now)
        gap = listing.answered_by - listing.previous if listing.previous else 0
        if self._purges.may_have_missed(snapshot, gap, changes):
            self._flags.flag(gaps.MISSED_ENDINGS, now)

    def _read_records(self, found: AccountedRuns, position: Position, now: int, changes: Changes) -> None:
        unsettled = []
        resized = set()
        for record in sorted(found.runs, key=lambda run: (run.end, run.submit)):
            assert record.end
            is_before_origin = record.end < position.origin
            if self._settings.look_back and record.start and record.end >= found.query.start:
                changes.measured.append(record)
                continue
            if self._ledger.is_closed(record):
                continue
            followed = self._ledger.find(record, position.last_listing or now)
            if not followed and (is_before_origin or record.end < position.horizon):
                continue
            if self._may_yet_change(record, now):
                unsettled.append(record.end)
                continue
            if followed:
                record = _completed(record, followed.run)
            elif (
                record.start and record.start >= position.origin and (record.id, record.submit) not in resized
            ):
                changes.started.append(record)
            if record.state == "resizing":
                resized.add((record.id, record.end))
            self._close(record, followed, position, now, changes)
        self._stubs = {key: seen for key, seen in self._stubs.items() if now - seen < _MEMORY}
        self._read_until = found.query.end
        self._asked_by_id = dict.fromkeys(found.query.job_ids, position.accounted_until)
        self._endings.note_looked_up(found.query.job_ids, position.accounted_until)
        proven = self._cursor.advance(position.accounted_until, found.query, found.runs, now)
        if position.last_listing and self._readings_without_jobs <= _READINGS_WAITED_FOR_JOBS:
            # A job that no list has shown yet may be suspended now, and later get this time as its end.
            proven = min(proven, position.last_listing)
        position.accounted_until = max(position.accounted_until, min([proven, *unsettled]))

    def _may_yet_change(self, record: Run, now: int) -> bool:
        if record.partition == NONE:
            # In 22.05 a short job's end can be filed seconds before its start, which has the partition.
            first_seen = self._stubs.setdefault((record.id, record.submit), now)
            return now - first_seen < _STUB_PATIENCE
        return not record.steps_ended and now - (record.end or now) < _PATIENCE

    def _close(
        self, record: Run, followed: FollowedRun | None, position: Position, now: int, changes: Changes
    ) -> None:
        self._ledger.close(record, followed, position.origin, changes)
        self._endings.read_record(record, bool(followed and followed.finish_reported), now, changes)
        if not (followed and followed.ended_reported):
            changes.ended.append(record)
        if record.start:
            changes.measured.append(record)

    def _overdue_jobs(self, position: Position) -> tuple[int, ...]:
        """Jobs with a run that no window has shown, as when Slurm dates an end back to a suspension."""
        overdue = [
            followed.run.id
            for followed in self._ledger.unconfirmed()
            if (followed.run.end or followed.over_by) < position.accounted_until
        ]
        overdue += self._endings.jobs_with_missing_records(position.accounted_until)
        return tuple(dict.fromkeys(overdue))[: self._settings.jobs_per_query]

    def _report_without_record(
        self, followed: FollowedRun, position: Position, now: int, expects_records: bool, changes: Changes
    ) -> None:
        run, waited = followed.run, now - followed.over_by
        was_requeued = not run.end and self._endings.was_requeued_after(run)
        if expects_records:
            give_up = waited >= _PATIENCE and self._will_get_no_record(followed, position)
            may_report = give_up or (self._settings.mode == "auto" and bool(run.end) and waited >= _PATIENCE)
            # A job that is cancelled while it is being requeued ends in another state in accounting.
            may_finish = may_report or (self._settings.mode == "auto" and not run.restarts)
            if give_up:
                self._flags.flag(gaps.MISSING_RECORDS, now)
        else:
            give_up = may_report = may_finish = bool(run.end) or was_requeued or waited >= _PATIENCE
            if not run.end and not was_requeued:
                self._flags.flag(gaps.MISSED_ENDINGS, followed.over_by)

        if may_finish and run.end and not followed.finish_reported:
            followed.finish_reported = True
            changes.finished.append(run)
            self._ledger.save_unconfirmed(followed)
        if may_report and not followed.ended_reported:
            followed.ended_reported = True
            state = "requeued" if was_requeued else None
            changes.ended.append(run if run.end else replace(run, state=state, elapsed=followed.seconds))
            self._ledger.save_unconfirmed(followed)
        if give_up:
            self._ledger.close_unconfirmed(followed)

    def _will_get_no_record(self, followed: FollowedRun, position: Position) -> bool:
        if self._asked_by_id.get(followed.run.id, 0) > followed.over_by:
            return True
        too_many_to_ask = len(self._asked_by_id) >= self._settings.jobs_per_query
        return followed.over_by < (position.horizon if too_many_to_ask else self._skipped_until)

    def _skip_ahead_if_too_far_behind(self, position: Position, now: int) -> None:
        oldest = now - self._settings.max_catch_up - self._settings.look_back
        if len(self._ledger.unconfirmed()) > _MOST_UNCONFIRMED and self._read_until < now - _MEMORY:
            oldest = max(oldest, position.accounted_until + (now - position.accounted_until) // 10)
        if position.accounted_until < oldest:
            position.accounted_until = self._skipped_until = oldest
            if position.has_read_accounting and self._settings.mode != "readings":
                self._flags.flag(gaps.SKIPPED_TIME, now)

    def _forget(self, snapshot: Snapshot, position: Position, now: int) -> None:
        """The horizon follows accounting. A job list that comes later ignores what ended before it."""
        horizon = position.accounted_until - _MEMORY
        if position.last_listing and not position.has_read_accounting:
            horizon = min(horizon, position.last_listing - _MEMORY)
        position.horizon = max(position.horizon, horizon)
        if snapshot.has("jobs"):
            self._endings.forget(snapshot.jobs, position.horizon)
        self._ledger.forget(position.horizon)


def _completed(record: Run, listed: Run) -> Run:
    """The record, with what only the job list knew: GPUs and licences that are no TRES, and their types."""
    untracked = listed.resources.keys() - record.resources.keys() if record.start else ()
    # For a job that was killed, the list goes on to show the script's status, and sacct does not.
    lacks_exit_code = record.exit_code is None and record.state == "failed"
    return replace(
        record,
        resources={**listed.resources, **record.resources} if untracked else record.resources,
        partition=listed.partition if record.partition == NONE else record.partition,
        qos=listed.qos if record.partition == NONE else record.qos,
        tasks=max(record.tasks, listed.tasks),
        gpus=listed.gpus if record.start and record.state != "resizing" and listed.gpus else record.gpus,
        exit_code=listed.exit_code if lacks_exit_code else record.exit_code,
        restarts=listed.restarts if record.restarts is None else record.restarts,
        cron=record.state == "requeued" and (listed.cron or record.cron),
    )
