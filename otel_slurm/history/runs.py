"""The history of runs: joins each job list with what accounting has recorded.

Each reading goes through three steps. ledger.py follows the runs of the job list, accounting.py closes those
whose records have come, and unconfirmed.py reports those that are over but still lack a record. position.py
says how far both sources have been read. All times are on the controller's clock.
"""

import math

from otel_slurm.history import gaps
from otel_slurm.history.accounting import AccountingReader, HistorySettings
from otel_slurm.history.changes import Changes
from otel_slurm.history.endings import Endings
from otel_slurm.history.ledger import Listing, RunLedger
from otel_slurm.history.position import REMEMBER_SECONDS, Position
from otel_slurm.history.purges import PurgeWatch
from otel_slurm.history.scrontab import Scrontab
from otel_slurm.history.unconfirmed import UnconfirmedRuns
from otel_slurm.model.runs import AccountingQuery
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables


class RunHistory:
    def __init__(self, tables: Tables, settings: HistorySettings, flags: gaps.Gaps) -> None:
        self._settings = settings
        self._flags = flags
        self._saved = tables.open("position", str, Position)
        saved = self._saved.rows.get("runs")
        self._ledger = RunLedger(tables, saved.last_listing if saved else None)
        self._scrontab = Scrontab(flags)
        self._endings = Endings(tables, self._scrontab)
        parts = (settings, flags, self._ledger, self._endings, self._scrontab)
        self._accounting = AccountingReader(tables, *parts)
        self._unconfirmed = UnconfirmedRuns(*parts, self._accounting)
        self._purges = PurgeWatch()
        self._first_listing = math.inf
        self._caught_up = saved is None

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
        return self._accounting.next_query(self._saved.rows.get("runs") or self._first_position(now), now)

    def update(self, snapshot: Snapshot, changes: Changes) -> None:
        now = int(snapshot.time)
        position = self.position(now)
        if position.is_ahead_of(now):
            self._set_back(position, snapshot)
        self._accounting.skip_ahead_if_too_far_behind(position, now)
        self._scrontab.read_snapshot(snapshot)
        position.has_read_accounting |= snapshot.has("accounting")
        expects_records = self._expects_records(snapshot, position)
        changes.known = snapshot.has("jobs") or (expects_records and snapshot.has("accounting"))
        if self._settings.mode == "accounting" and "accounting" not in snapshot.status:
            if "accounting" not in snapshot.pending:
                self._flags.flag(gaps.NO_ACCOUNTING, now)
            changes.known = False

        if snapshot.has("jobs"):
            self._read_listing(snapshot, position, expects_records, changes)
        self._accounting.read(snapshot, position, changes)
        if expects_records:
            lag = max(0, now - self._accounting.read_until(position))
            changes.lag = None if snapshot.time_is_guessed else lag
        else:
            position.accounted_until = max(position.accounted_until, now - self._settings.look_back)

        self._unconfirmed.update(snapshot, position, expects_records, changes)
        if snapshot.has("jobs"):
            self._endings.decide(snapshot.jobs, now, position.accounted_until, changes)
        self._forget(snapshot, position, expects_records)
        self._saved.put("runs", position)
        self._note_catching_up(snapshot, position, expects_records)
        changes.caught_up = self._caught_up

    def _note_catching_up(self, snapshot: Snapshot, position: Position, expects_records: bool) -> None:
        """Notes whether history has caught up since the agent started.

        The saved state may be a backup. Then it takes both the job list and accounting to make up for its
        age.
        """
        if snapshot.has("jobs"):
            self._first_listing = min(self._first_listing, int(snapshot.time))
        has_records = self._accounting.counted_until(position) >= self._first_listing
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
        self._accounting.set_back()

    def _expects_records(self, snapshot: Snapshot, position: Position) -> bool:
        """Whether accounting will tell how runs ended.

        That holds also while slurmdbd is down, if it has been read before, because the records will come.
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
            self._accounting.note_resized(self._ledger.resized, now)
            return
        if changes.requeues or self._ledger.resized:
            self._flags.flag(gaps.PARTIAL_RUNS, now)
        gap = listing.answered_by - listing.previous if listing.previous else 0
        if self._purges.may_have_missed(snapshot, gap, changes):
            self._flags.flag(gaps.MISSED_ENDINGS, now)

    def _forget(self, snapshot: Snapshot, position: Position, expects_records: bool) -> None:
        """Moves the horizon on behind accounting, and forgets what ended before it."""
        horizon = position.accounted_until - REMEMBER_SECONDS
        if position.last_listing and not expects_records:
            horizon = min(horizon, position.last_listing - REMEMBER_SECONDS)
        position.horizon = max(position.horizon, horizon)
        if snapshot.has("jobs"):
            self._endings.forget(snapshot.jobs, position.horizon)
        self._ledger.forget(position.horizon)
