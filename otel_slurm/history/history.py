"""One cluster's history: what to ask accounting for, and what each snapshot shows to have happened."""

from msgspec.structs import replace

from otel_slurm.history.accounting import HistorySettings
from otel_slurm.history.changes import Changes
from otel_slurm.history.failures import NodeFailures
from otel_slurm.history.gaps import Gaps
from otel_slurm.history.outages import OutageHistory
from otel_slurm.history.runs import RunHistory
from otel_slurm.model.runs import AccountingQuery
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables


class History:
    def __init__(self, tables: Tables, settings: HistorySettings) -> None:
        self._gaps = Gaps(tables)
        self._runs = RunHistory(tables, settings, self._gaps)
        self._outages = OutageHistory(tables, self._gaps, settings.interval, settings.max_catch_up)
        self._failures = NodeFailures(tables, self._outages)

    def next_query(self, now: float) -> AccountingQuery:
        query = self._runs.next_query(int(now))
        return query._replace(outages_since=self._outages.since(int(now), query.start))

    def update(self, snapshot: Snapshot) -> Changes:
        if snapshot.time_is_guessed and (reached := self._runs.latest_known_time(snapshot)):
            # A guessed time must not end a wait or skip a stretch of accounting.
            snapshot = replace(snapshot, time=reached)
        now, changes = int(snapshot.time), Changes()
        self._runs.update(snapshot, changes)
        position = self._runs.position(now)
        self._outages.update(snapshot, position.origin, position.accounted_until, changes)
        self._failures.update(snapshot, changes)
        changes.shortfalls = self._gaps.current(now)
        return changes
