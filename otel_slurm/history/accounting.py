"""Says what to ask accounting for, and closes the runs whose records have come.

Every record that ended before the position's *accounted_until* has been read. The last query went on beyond
that, to *read_until*, but late records may still arrive in that stretch.
"""

from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.history.changes import Changes
from otel_slurm.history.cursor import AccountingCursor
from otel_slurm.history.endings import Endings
from otel_slurm.history.followed import FollowedRun
from otel_slurm.history.ledger import RunLedger
from otel_slurm.history.position import REMEMBER_SECONDS, Position
from otel_slurm.history.scrontab import Scrontab
from otel_slurm.history.untracked import UntrackedResources
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import AccountedRuns, AccountingQuery, Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables

RECORD_WAIT_SECONDS = 300  # for a run's record or its steps, before what is known is reported
_STUB_WAIT_SECONDS = 30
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


class AccountingReader:
    def __init__(
        self,
        tables: Tables,
        settings: HistorySettings,
        flags: gaps.Gaps,
        ledger: RunLedger,
        endings: Endings,
        scrontab: Scrontab,
    ) -> None:
        self._settings = settings
        self._flags = flags
        self._ledger = ledger
        self._endings = endings
        self._scrontab = scrontab
        self._untracked = UntrackedResources(tables)
        self._cursor = AccountingCursor(settings.runs_per_query, settings.interval)
        self._read_until = 0
        self._counted_until = 0  # as far as the last query went, less the records that must be read again
        self._skipped_until = 0
        # Records without a partition, and when each was first seen.
        self._stubs: dict[tuple[int, int], int] = {}
        # Jobs to ask for by id, as a window may not show the record of their earlier size, and since when.
        self._resized: dict[int, int] = {}
        self._readings_without_jobs = 0
        self._asked_by_id: dict[int, int] = {}  # in the last query, and how far records had come by then

    @property
    def records_are_queued(self) -> bool:
        """Whether the controller holds records that it has yet to hand to slurmdbd."""
        return self._cursor.records_are_queued

    def read_until(self, position: Position) -> int:
        """How far accounting has been read, if no record is known to be on its way."""
        return max(0 if self.records_are_queued else self._read_until, position.accounted_until)

    def counted_until(self, position: Position) -> int:
        """Like `read_until`, but it stops before a record that must be read again."""
        return max(0 if self.records_are_queued else self._counted_until, position.accounted_until)

    def next_query(self, position: Position, now: int) -> AccountingQuery:
        settings = self._settings
        start, end = self._cursor.window(min(now, self._oldest_to_read(position, now)), now)
        return AccountingQuery(
            start,
            now if settings.look_back else end,
            self._overdue_jobs(position),
            settings.steps,
            catch_up_to=now,
            runs_per_query=settings.runs_per_query,
        )

    def read(self, snapshot: Snapshot, position: Position, changes: Changes) -> None:
        """Takes in the snapshot's records. Its job list must be in the ledger already."""
        now = int(snapshot.time)
        self._untracked.read_snapshot(snapshot)
        self._readings_without_jobs = 0 if snapshot.has("jobs") else self._readings_without_jobs + 1
        if "accounting" in snapshot.fresh:
            if snapshot.accounting:
                self._read_records(snapshot.accounting, position, now, changes)
            else:
                self._cursor.note_failure()
            if any(snapshot.is_short("accounting", reason) for reason in ("bad_rows", "command_error")):
                self._flags.flag(gaps.MISSING_RECORDS, now)
        if snapshot.has("diag"):
            self._cursor.note_queue(snapshot.diag.stats.get("dbd_agent_queue_size", 0), now)

    def note_resized(self, job_ids: list[int], now: int) -> None:
        self._resized |= dict.fromkeys(job_ids, now)

    def set_back(self) -> None:
        """Forgets how far the last queries went, after a clock was set back."""
        self._cursor.forget_proof()
        self._read_until = self._counted_until = self._skipped_until = 0
        self._stubs, self._asked_by_id = {}, {}

    def will_get_no_record(self, followed: FollowedRun, position: Position) -> bool:
        """Whether to give up on a run's record, as a query by id lacked it or its time was skipped."""
        if self._asked_by_id.get(followed.run.id, 0) > followed.over_by:
            return True
        # Where more are overdue than can be asked for, its turn may never come, so the horizon ends its wait.
        too_many_to_ask = len(self._asked_by_id) >= self._settings.jobs_per_query
        return followed.over_by < (position.horizon if too_many_to_ask else self._skipped_until)

    def _oldest_to_read(self, position: Position, now: int) -> int:
        """The time from which to read on. It is later if history is far behind or too many runs wait."""
        oldest = now - self._settings.max_catch_up - self._settings.look_back
        if len(self._ledger.unconfirmed()) > _MOST_UNCONFIRMED and self._read_until < now - REMEMBER_SECONDS:
            oldest = max(oldest, position.accounted_until + (now - position.accounted_until) // 10)
        return max(oldest, position.accounted_until)

    def skip_ahead_if_too_far_behind(self, position: Position, now: int) -> None:
        if position.accounted_until < (oldest := self._oldest_to_read(position, now)):
            position.accounted_until = self._skipped_until = oldest
            if position.has_read_accounting and self._settings.mode != "readings":
                self._flags.flag(gaps.SKIPPED_TIME, now)

    def _read_records(self, found: AccountedRuns, position: Position, now: int, changes: Changes) -> None:
        """Closes the run of each new record, except where the record must be read again later."""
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
        """Whether the job was resized, and the record of its earlier size must first be asked for by id."""
        if found.has_earlier_runs or record.id in found.query.job_ids:
            return False
        earlier = self._ledger.unrecorded_before(record)
        return earlier is not None and not self._endings.was_requeued_after(earlier)

    def _flag_unseen(self, record: Run, found: AccountedRuns, now: int) -> None:
        """Flags what may be missing of a run that no job list has shown."""
        if self._untracked.may_be_missing_from(record):
            self._flags.flag(gaps.UNTRACKED_RESOURCES, now)
        # An earlier run ended when this one was submitted. The backend finds only recent ones.
        if not found.has_earlier_runs and now - record.submit > REMEMBER_SECONDS:
            self._flags.flag(gaps.UNSEEN_RUNS, now)

    def _advance(self, found: AccountedRuns, unsettled: list[int], position: Position, now: int) -> None:
        """Moves the position on, but not past the `unsettled` ends, whose records are read again."""
        self._stubs = {key: seen for key, seen in self._stubs.items() if now - seen < REMEMBER_SECONDS}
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
        """Whether the record is worth waiting for, as it still lacks its partition or its steps' use."""
        if record.partition == NONE:
            # In 22.05 a short job's end can be filed seconds before its start, which has the partition.
            first_seen = self._stubs.setdefault((record.id, record.submit), now)
            return now - first_seen < _STUB_WAIT_SECONDS
        # Older APIs send the steps unasked. Those of a failed node may never report.
        if not self._settings.steps or record.state == "node_fail":
            return False
        return not record.steps_ended and now - (record.end or now) < RECORD_WAIT_SECONDS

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


def _completed(record: Run, listed: Run) -> Run:
    """Adds to a record what only the job list knew, such as GPUs and licences that are no TRES."""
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
