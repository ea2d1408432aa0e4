"""The history of runs: joins each job list with what accounting has recorded.

position.py says how far both have been read. The last query went on beyond that, to *read_until*, but late
records may still arrive in that stretch. All times are on the controller's clock.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.history.changes import Changes
from otel_slurm.history.cursor import AccountingCursor
from otel_slurm.history.endings import Endings
from otel_slurm.history.followed import FollowedRun
from otel_slurm.history.ledger import Listing, RunLedger
from otel_slurm.history.position import Position
from otel_slurm.history.purges import PurgeWatch
from otel_slurm.history.scrontab import Scrontab
from otel_slurm.history.untracked import UntrackedResources
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import AccountedRuns, AccountingQuery, Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables

_RECORD_WAIT_SECONDS = 300  # for a run's record or its steps, before what is known is reported
_STUB_WAIT_SECONDS = 30
_REMEMBER_SECONDS = 600  # how long behind both sources a closed run is remembered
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


class RunHistory:
    def __init__(self, tables: Tables, settings: HistorySettings, flags: gaps.Gaps) -> None:
        self._settings = settings
        self._flags = flags
        self._saved = tables.open("position", str, Position)
        saved = self._saved.rows.get("runs")
        self._ledger = RunLedger(tables, saved.last_listing if saved else None)
        self._scrontab = Scrontab(flags)
        self._endings = Endings(tables, self._scrontab)
        self._untracked = UntrackedResources(tables)
        self._cursor = AccountingCursor(settings.runs_per_query, settings.interval)
        self._purges = PurgeWatch()
        self._read_until = 0
        self._counted_until = 0  # as far as the last query went, less the records that must be read again
        self._first_listing = math.inf
        self._caught_up = saved is None
        self._skipped_until = 0
        # Records without a partition, and when each was first seen.
        self._stubs: dict[tuple[int, int], int] = {}
        # Jobs to ask for by id, as a window may not show the record of their earlier size, and since when.
        self._resized: dict[int, int] = {}
        self._readings_without_jobs = 0
        self._asked_by_id: dict[int, int] = {}  # in the last query, and how far records had come by then

    def position(self, now: int) -> Position:
        if "runs" not in self._saved.rows:
            self._saved.put("runs", self._first_position(now))
        return self._saved.rows["runs"]

    def _first_position(self, now: int) -> Position:
        return Position(now, now - self._settings.look_back)

    def latest_known_time(self, snapshot: Snapshot) -> int | None:
        """The time that the controller's clock has surely reached. None if history is new."""
        position = self._saved.rows.get("runs")
        records = snapshot.accounting.runs if snapshot.accounting else ()
        return max([position.latest, *(record.end or 0 for record in records)]) if position else None

    def next_query(self, now: int) -> AccountingQuery:
        """Says what to ask accounting for.

        It changes nothing, because `now` may be a guess: the reading has only begun.
        """
        settings, position = self._settings, self._saved.rows.get("runs") or self._first_position(now)
        start, end = self._cursor.window(min(now, self._oldest_to_read(position, now)), now)
        return AccountingQuery(
            start,
            now if settings.look_back else end,
            self._overdue_jobs(position),
            settings.steps,
            catch_up_to=now,
            runs_per_query=settings.runs_per_query,
        )

    def update(self, snapshot: Snapshot, changes: Changes) -> None:
        now = int(snapshot.time)
        position = self.position(now)
        if position.is_ahead_of(now):
            self._set_back(position, snapshot)
        self._skip_ahead_if_too_far_behind(position, now)
        self._untracked.read_snapshot(snapshot)
        self._scrontab.read_snapshot(snapshot)
        position.has_read_accounting |= snapshot.has("accounting")
        expects_records = self._expects_records(snapshot, position)
        changes.known = snapshot.has("jobs") or (expects_records and snapshot.has("accounting"))
        if self._settings.mode == "accounting" and "accounting" not in snapshot.status:
            if "accounting" not in snapshot.pending:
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
            if snapshot.is_short("accounting", "bad_rows") or snapshot.is_short(
                "accounting", "command_error"
            ):
                self._flags.flag(gaps.MISSING_RECORDS, now)
        if snapshot.has("diag"):
            self._cursor.note_queue(snapshot.diag.stats.get("dbd_agent_queue_size", 0), now)
        if expects_records:
            read_until = 0 if self._cursor.records_are_queued else self._read_until
            lag = max(0, now - max(read_until, position.accounted_until))
            changes.lag = None if snapshot.time_is_guessed else lag
        else:
            position.accounted_until = max(position.accounted_until, now - self._settings.look_back)

        for followed in self._ledger.unconfirmed():
            if expects_records:
                self._wait_for_record(followed, position, snapshot, changes)
            else:
                self._settle_from_list(followed, now, changes)
        changes.runs_awaited = [each.run for each in self._ledger.unconfirmed() if not each.ended_reported]
        if snapshot.has("jobs"):
            self._endings.decide(snapshot.jobs, now, position.accounted_until, changes)
        self._forget(snapshot, position, expects_records)
        self._saved.put("runs", position)
        self._note_catching_up(snapshot, position, expects_records)
        changes.caught_up = self._caught_up

    def _note_catching_up(self, snapshot: Snapshot, position: Position, expects_records: bool) -> None:
        """Notes whether history has caught up since the start.

        The saved state may be a backup, and then only the two sources together make up for its age.
        """
        if snapshot.has("jobs"):
            self._first_listing = min(self._first_listing, int(snapshot.time))
        counted_until = 0 if self._cursor.records_are_queued else self._counted_until
        has_records = max(counted_until, position.accounted_until) >= self._first_listing
        is_settled = not self._endings.awaits_later_run(ended_by=self._first_listing) and all(
            each.run.end or each.over_by > self._first_listing for each in self._ledger.unconfirmed()
        )
        has_jobs = snapshot.has("jobs") or "jobs" not in snapshot.status
        self._caught_up |= (has_records and is_settled) if expects_records else has_jobs

    def _set_back(self, position: Position, snapshot: Snapshot) -> None:
        now = int(snapshot.time)
        highest_id = max([self._ledger.highest_closed_id(), *(job.id for job in snapshot.jobs)])
        if not position.set_back(now, highest_id):
            self._flags.flag(gaps.CLOCK_SET_BACK, now)
        self._ledger.set_back(now)
        self._cursor.forget_proof()
        self._read_until = self._counted_until = self._skipped_until = 0
        self._stubs, self._asked_by_id = {}, {}

    def _expects_records(self, snapshot: Snapshot, position: Position) -> bool:
        """Whether accounting will tell how runs ended.

        Also while slurmdbd is down, if it has been read before: the records will come.
        """
        if self._settings.mode != "auto":
            return self._settings.mode == "accounting"
        is_hidden = snapshot.is_short("accounting", "private_data")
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
            whole=not snapshot.is_short("jobs", "bad_rows"),
        )
        self._endings.read_listing(snapshot.jobs, now, listing.previous is None, changes)
        self._ledger.read_listing(
            (job for job in snapshot.jobs if job.spec.state != "pending"), listing, changes
        )
        position.last_listing = now
        if expects_records:
            self._purges = PurgeWatch()
            self._resized |= dict.fromkeys(self._ledger.resized, now)
            return
        if changes.requeues or self._ledger.resized:
            self._flags.flag(gaps.PARTIAL_RUNS, now)
        gap = listing.answered_by - listing.previous if listing.previous else 0
        if self._purges.may_have_missed(snapshot, gap, changes):
            self._flags.flag(gaps.MISSED_ENDINGS, now)

    def _read_records(self, found: AccountedRuns, position: Position, now: int, changes: Changes) -> None:
        unsettled = []
        resized = set()
        for record in sorted(found.runs, key=lambda run: (run.end, run.submit)):
            assert record.end
            if self._settings.look_back and record.start and record.end >= found.query.start:
                changes.runs_accounted.append(record)
                continue
            if self._ledger.is_closed(record):
                continue
            followed = self._ledger.find(record, position.last_listing or now)
            if not followed and position.has_passed(record):
                continue
            # A query by id shows the record of an earlier size again, however old it is.
            counted_until = max(followed.recorded_until, position.origin - 1) if followed else 0
            if record.state == "resizing" and record.end <= counted_until:
                continue
            if self._lacks_earlier_size(record, found):
                self._resized[record.id] = now
                unsettled.append(record.end)
                continue
            if self._may_yet_change(record, now):
                unsettled.append(record.end)
                continue
            if followed:
                self._untracked.compare(record, followed.run)
                record = _completed(record, followed.run)
            elif record.start:
                self._flag_unseen(record, found, now)
                if record.start >= position.origin and (record.id, record.submit) not in resized:
                    changes.runs_started.append(record)
            if record.state == "resizing":
                resized.add((record.id, record.end))
                self._resized.pop(record.id, None)
            self._close(record, followed, position, now, changes)
        self._advance(found, unsettled, position, now)

    def _lacks_earlier_size(self, record: Run, found: AccountedRuns) -> bool:
        if found.has_earlier_runs or record.id in found.query.job_ids:
            return False
        earlier = self._ledger.unrecorded_before(record)
        return earlier is not None and not self._endings.was_requeued_after(earlier)

    def _flag_unseen(self, record: Run, found: AccountedRuns, now: int) -> None:
        """No job list has shown this run, so only its record tells of it."""
        if self._untracked.may_be_missing_from(record):
            self._flags.flag(gaps.UNTRACKED_RESOURCES, now)
        # An earlier run ended when this one was submitted. The backend finds only recent ones.
        if not found.has_earlier_runs and now - record.submit > _REMEMBER_SECONDS:
            self._flags.flag(gaps.UNSEEN_RUNS, now)

    def _advance(self, found: AccountedRuns, unsettled: list[int], position: Position, now: int) -> None:
        """Moves the cursor on through accounting.

        Not past the `unsettled` ends, whose records must be read again.
        """
        self._stubs = {key: seen for key, seen in self._stubs.items() if now - seen < _REMEMBER_SECONDS}
        self._asked_by_id = dict.fromkeys(found.query.job_ids, position.accounted_until)
        self._resized = {
            job_id: since
            for job_id, since in self._resized.items()
            if not found.has_earlier_runs and self._asked_by_id.get(job_id, 0) <= since
        }
        self._endings.note_looked_up(found.query.job_ids, position.accounted_until)
        # A window that was planned for another position, or with a wrong clock, would leave a hole.
        if found.query.start > position.accounted_until:
            return
        self._read_until = min(found.query.end, now)
        self._counted_until = min([self._read_until, *unsettled])
        proven = self._cursor.advance(position.accounted_until, found.query, found.runs, now)
        if position.last_listing and self._readings_without_jobs <= _READINGS_WAITED_FOR_JOBS:
            # Slurm dates the end of a suspended job back to its suspension. The next list shows such a job,
            # so that it can be asked for by id.
            proven = min(proven, position.last_listing)
        position.accounted_until = max(position.accounted_until, min([proven, *unsettled]))

    def _may_yet_change(self, record: Run, now: int) -> bool:
        if record.partition == NONE:
            # In 22.05 a short job's end can be filed seconds before its start, which has the partition.
            first_seen = self._stubs.setdefault((record.id, record.submit), now)
            return now - first_seen < _STUB_WAIT_SECONDS
        # Older APIs send the steps unasked. Those of a failed node may never report.
        if not self._settings.steps or record.state == "node_fail":
            return False
        return not record.steps_ended and now - (record.end or now) < _RECORD_WAIT_SECONDS

    def _close(
        self, record: Run, followed: FollowedRun | None, position: Position, now: int, changes: Changes
    ) -> None:
        record = self._scrontab.marked(record, followed.run if followed else None, now)
        self._ledger.close(record, followed, position.origin, changes)
        self._endings.read_record(record, bool(followed and followed.finish_reported), now, changes)
        if not (followed and followed.ended_reported):
            changes.runs_ended.append(record)
        if record.start:
            changes.runs_accounted.append(record)

    def _overdue_jobs(self, position: Position) -> tuple[int, ...]:
        """Jobs with a run that no window has shown, as when Slurm dates an end back to a suspension."""
        overdue = [
            followed.run.id
            for followed in self._ledger.unconfirmed()
            if (followed.run.end or followed.over_by) < position.accounted_until
        ]
        overdue += self._endings.jobs_with_missing_records(position.accounted_until)
        return tuple(dict.fromkeys([*self._resized, *overdue]))[: self._settings.jobs_per_query]

    def _wait_for_record(
        self, followed: FollowedRun, position: Position, snapshot: Snapshot, changes: Changes
    ) -> None:
        """Lets a run that is over wait for its record in accounting.

        With history "auto", what the job list showed for certain is reported meanwhile.
        """
        now = int(snapshot.time)
        is_overdue = now - followed.over_by >= _RECORD_WAIT_SECONDS
        if is_overdue and self._will_get_no_record(followed, position):
            self._flags.flag(gaps.MISSING_RECORDS, now)
            self._close_as_listed(followed, changes)
        elif self._settings.mode == "auto" and followed.run.end:
            if self._cursor.records_are_queued or not snapshot.has("accounting"):
                # It may have ended an interval before that was seen, and the next reading is one away.
                is_overdue = now - followed.over_by + 2 * self._settings.interval >= _RECORD_WAIT_SECONDS
            # A job that is cancelled while it is being requeued ends in another state in accounting.
            if is_overdue or not followed.run.restarts:
                self._report_finish(followed, changes)
            if is_overdue:
                self._report_end(followed, changes)

    def _settle_from_list(self, followed: FollowedRun, now: int, changes: Changes) -> None:
        """Ends a run by what the job list showed of it.

        A run that vanished with no ending may only be missing from one list, so it gets some time.
        """
        is_explained = followed.run.end or self._endings.was_requeued_after(followed.run)
        if not is_explained:
            self._flags.flag(gaps.MISSED_ENDINGS, followed.over_by)
        if is_explained or now - followed.over_by >= _RECORD_WAIT_SECONDS:
            self._close_as_listed(followed, changes)

    def _close_as_listed(self, followed: FollowedRun, changes: Changes) -> None:
        self._report_finish(followed, changes)
        self._report_end(followed, changes)
        self._ledger.close_unconfirmed(followed)

    def _report_finish(self, followed: FollowedRun, changes: Changes) -> None:
        if followed.run.end and not followed.finish_reported:
            followed.finish_reported = True
            changes.jobs_finished.append(followed.run)
            self._ledger.save_unconfirmed(followed)

    def _report_end(self, followed: FollowedRun, changes: Changes) -> None:
        if followed.ended_reported:
            return
        run = followed.run
        if not run.end:
            state = "requeued" if self._endings.was_requeued_after(run) else None
            run = replace(run, state=state, elapsed=followed.seconds)
            run = self._scrontab.marked(run, followed.run, followed.over_by)
        followed.ended_reported = True
        changes.runs_ended.append(run)
        self._ledger.save_unconfirmed(followed)

    def _will_get_no_record(self, followed: FollowedRun, position: Position) -> bool:
        if self._asked_by_id.get(followed.run.id, 0) > followed.over_by:
            return True
        # Where more are overdue than can be asked for, its turn may never come, so the horizon ends its wait.
        too_many_to_ask = len(self._asked_by_id) >= self._settings.jobs_per_query
        return followed.over_by < (position.horizon if too_many_to_ask else self._skipped_until)

    def _oldest_to_read(self, position: Position, now: int) -> int:
        oldest = now - self._settings.max_catch_up - self._settings.look_back
        if len(self._ledger.unconfirmed()) > _MOST_UNCONFIRMED and self._read_until < now - _REMEMBER_SECONDS:
            oldest = max(oldest, position.accounted_until + (now - position.accounted_until) // 10)
        return max(oldest, position.accounted_until)

    def _skip_ahead_if_too_far_behind(self, position: Position, now: int) -> None:
        if position.accounted_until < (oldest := self._oldest_to_read(position, now)):
            position.accounted_until = self._skipped_until = oldest
            if position.has_read_accounting and self._settings.mode != "readings":
                self._flags.flag(gaps.SKIPPED_TIME, now)

    def _forget(self, snapshot: Snapshot, position: Position, expects_records: bool) -> None:
        """The horizon follows accounting. A job list that comes later ignores what ended before it."""
        horizon = position.accounted_until - _REMEMBER_SECONDS
        if position.last_listing and not expects_records:
            horizon = min(horizon, position.last_listing - _REMEMBER_SECONDS)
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
    )
