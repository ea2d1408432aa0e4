"""Decides when to report a run that the job list shows to be over, but whose record has not come."""

from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.history.accounting import RECORD_WAIT_SECONDS, AccountingReader, HistorySettings
from otel_slurm.history.changes import Changes
from otel_slurm.history.endings import Endings
from otel_slurm.history.followed import FollowedRun
from otel_slurm.history.ledger import RunLedger
from otel_slurm.history.position import Position
from otel_slurm.history.scrontab import Scrontab
from otel_slurm.model.snapshot import Snapshot


class UnconfirmedRuns:
    def __init__(
        self,
        settings: HistorySettings,
        flags: gaps.Gaps,
        ledger: RunLedger,
        endings: Endings,
        scrontab: Scrontab,
        accounting: AccountingReader,
    ) -> None:
        self._settings = settings
        self._flags = flags
        self._ledger = ledger
        self._endings = endings
        self._scrontab = scrontab
        self._accounting = accounting

    def update(self, snapshot: Snapshot, position: Position, expects_records: bool, changes: Changes) -> None:
        for followed in self._ledger.unconfirmed():
            if expects_records:
                self._wait_for_record(followed, position, snapshot, changes)
            else:
                self._settle_from_list(followed, int(snapshot.time), changes)
        changes.runs_awaited = [each.run for each in self._ledger.unconfirmed() if not each.ended_reported]

    def _wait_for_record(
        self, followed: FollowedRun, position: Position, snapshot: Snapshot, changes: Changes
    ) -> None:
        """Lets a run that is over wait for its record in accounting.

        With history "auto", what the job list showed for certain is reported meanwhile.
        """
        now = int(snapshot.time)
        is_overdue = now - followed.over_by >= RECORD_WAIT_SECONDS
        if is_overdue and self._accounting.will_get_no_record(followed, position):
            self._flags.flag(gaps.MISSING_RECORDS, now)
            self._close_as_listed(followed, changes)
        elif self._settings.mode == "auto" and followed.run.end:
            if self._accounting.records_are_queued or not snapshot.has("accounting"):
                # It may have ended an interval before that was seen, and the next reading is one away.
                is_overdue = now - followed.over_by + 2 * self._settings.interval >= RECORD_WAIT_SECONDS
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
        if is_explained or now - followed.over_by >= RECORD_WAIT_SECONDS:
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
