"""Runs the chosen families on each snapshot of one cluster, and fits their points into the budget."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.unmatched import mismatch_shortfalls
from otel_slurm.engine.budget import Budget, Fitted, Produced
from otel_slurm.engine.counters import CounterRules, CounterStore
from otel_slurm.engine.family import Family, FamilyContext, FamilyReport
from otel_slurm.engine.folding import FamilyFailed
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.series import DeclaredMetric, HistogramPoint, Key, summed
from otel_slurm.history.changes import Changes
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Shortfall, Snapshot
from otel_slurm.state.tables import Tables
from otel_slurm.view.cluster import ClusterView

log = logging.getLogger(__name__)

_BUG = "this is a bug in otel-slurm; please report it with the log"
_TARGET_INFO = 1  # the series that Prometheus makes of the resource
# Readings for which a new counter stays at 0. A scraper with the agent's interval may miss one, but not two.
_HELD_BY_AGENT = 2


class Evaluator:
    """Turns one cluster's snapshots into MetricSets."""

    def __init__(
        self,
        families: Sequence[Family],
        config: Config,
        cluster: Cluster,
        repeating: bool = True,
        tables: Tables | None = None,
    ) -> None:
        """Where metrics must be dropped for lack of series, those of later `families` go first."""
        self._families = families
        self._settings = ClusterSettings(config, cluster)
        metrics = [metric for family in families for metric in family.metrics if metric.kind != "gauge"]
        rules = CounterRules(
            config.max_series,
            [metric for metric in metrics if repeating or not metric.needs_two_readings],
            is_single_reading=not repeating,
            queue_field=self._settings.queue_field,
            excluded=self._settings.excluded_values,
        )
        self._counters = CounterStore(rules, tables or Tables())
        self._held_without_agent = int(repeating)
        self._reporter_series = {
            family.name: len(families) * sum(reporter.series_per_family for reporter in family.reporters)
            for family in families
        }
        self._budget = Budget(config.max_series, reserved=sum(self._reporter_series.values()) + _TARGET_INFO)
        self._logged_failures: set[str] = set()
        self._memory: dict[type, Any] = {}
        self._own_users: Set[str] = frozenset()
        self._last_shortfalls: list[Shortfall] = []

    def context(
        self, snapshot: Snapshot, changes: Changes | None = None, agent: AgentStatus | None = None
    ) -> FamilyContext:
        """Makes what the families are given, and notes what the next reading needs of this one."""
        changes = changes or Changes()
        if self._settings.excluded_values:
            changes = changes.with_only_runs(self._settings.queue_of)
        view = self._view(snapshot, changes)
        self._last_shortfalls = self._shortfalls(snapshot, changes)
        return FamilyContext(view, changes, self._counters, self._memory, agent, self._last_shortfalls)

    def take_over(self, previous: "Evaluator") -> None:
        """Goes on from the evaluator before a reload or a rollback. The counters are in the tables."""
        self._last_shortfalls, self._logged_failures = previous._last_shortfalls, previous._logged_failures

    def evaluate(
        self,
        snapshot: Snapshot,
        changes: Changes | None = None,
        agent: AgentStatus | None = None,
        withhold: bool = False,
        observe: Callable[[FamilyContext, MetricSet], None] | None = None,
    ) -> MetricSet:
        """Runs the families on the snapshot, and gives the series that fit.

        With `withhold`, counters count, but the reading has none of them. Their growth waits.
        `observe` is shown the result together with the context, whose view is too costly to make twice.
        """
        context = self.context(snapshot, changes, agent)
        self._counters.begin_reading(snapshot.time)
        fitted, failed = self._fit(context)
        if withhold:
            histograms = []
            fitted.series = {id: v for id, v in fitted.series.items() if id[0] not in self._counters.metrics}
        else:
            hold = _HELD_BY_AGENT if agent else self._held_without_agent
            histograms = self._publish_counters(fitted, failed, hold)
        self._counters.prepare_to_save()

        reports = self._reports(fitted, failed)
        for reporter in (reporter for family in self._families for reporter in family.reporters):
            fitted.series |= summed(reporter.function(reports))

        series: dict[DeclaredMetric, dict[Key, float]] = defaultdict(dict)
        for (metric, key), value in fitted.series.items():
            if metric.kind != "histogram":
                series[metric][key] = value
        metric_set = MetricSet(
            cluster=snapshot.cluster,
            time=snapshot.time + snapshot.replay_shift,
            series=dict(series),
            histograms=histograms,
            status=snapshot.status,
            shortfalls=[*context.shortfalls, *(Shortfall(name, "internal_error", _BUG) for name in failed)],
            series_by_family={family: report.series for family, report in reports.items()},
            limited_by=fitted.limited_by,
            dropped=fitted.dropped,
            stored=self._counters.metrics,
            stored_since=self._counters.started,
            later_starts=self._counters.later_starts(),
            attributes=self._settings.attributes,
        )
        if observe:
            observe(context, metric_set)
        return metric_set

    def take_up_later(self, later: Tables) -> None:
        """Raises each counter to what it had shown in a later copy of the tables."""
        self._counters.take_up_later(later)
        self._counters.prepare_to_save()

    def go_on_from_backup(self, has_runs: bool, has_outages: bool) -> None:
        """Prepares counters whose last published values are not known.

        `increase` takes a small fall for a reset and counts the whole value again. So the counters of a
        family that Slurm cannot restore begin anew from 0. The arguments say what accounting has told.
        """
        for family in self._families:
            counts_outages = any("outages" in producer.turns_on for producer in family.producers)
            is_restored = not family.history or (has_outages if counts_outages else has_runs)
            if not is_restored or self._counters.was_reset_by_slurm(family.name):
                for metric in family.metrics:
                    self._counters.forget(metric)
        self._counters.go_on_from_backup()
        self._counters.prepare_to_save()

    def _publish_counters(self, fitted: Fitted, failed: Sequence[str], hold: int) -> list[HistogramPoint]:
        """Fills in the values of the counters that the budget kept, and returns the histograms."""
        histograms = []
        for point in list(self._counters.publish(fitted.series, fitted.spare, hold, failed)):
            if isinstance(point, HistogramPoint):
                histograms.append(point)
                fitted.series[point.metric, point.key] = point.sum
            else:
                fitted.series[point[0], point[1]] = point[2]
        return histograms

    def _view(self, snapshot: Snapshot, changes: Changes) -> ClusterView:
        """Makes the view. It goes on showing a user whose last job has ended."""
        if not self._settings.hides_users:
            return ClusterView(snapshot, self._settings)
        ran = (each.run.user for each in changes.consumed)
        view = ClusterView(snapshot, self._settings, {*self._own_users, *ran})
        self._own_users = view.own_users
        return view

    def _shortfalls(self, snapshot: Snapshot, changes: Changes) -> list[Shortfall]:
        """Collects this reading's shortfalls.

        A source that failed keeps its last shortfalls, because nothing shows that they are fixed.
        """
        failed = {name for name, status in snapshot.status.items() if status.error}
        kept = [shortfall for shortfall in self._last_shortfalls if shortfall.source in failed]
        return [
            *snapshot.shortfalls,
            *kept,
            *changes.shortfalls,
            *mismatch_shortfalls(snapshot, self._settings),
        ]

    def _fit(self, context: FamilyContext) -> tuple[Fitted, list[str]]:
        """Runs the families and fits their series. Also names those that raised, and so have none."""
        failed: list[str] = []
        outputs: list[Produced] = []
        for family in self._families:
            try:
                outputs += list(_outputs(family, context))
            except Exception:
                self._log_failure(family.name)
                failed.append(family.name)
        while True:
            try:
                return self._budget.fit([output for output in outputs if output.family not in failed]), failed
            except FamilyFailed as error:  # a Foldable's points are made only when the budget asks for them
                self._log_failure(error.family)
                failed.append(error.family)

    def _log_failure(self, family: str) -> None:
        if family not in self._logged_failures:
            log.exception("the family %s failed, so its metrics are absent", family)
        self._logged_failures.add(family)

    def _reports(self, fitted: Fitted, failed: Sequence[str]) -> dict[str, FamilyReport]:
        series = dict(self._reporter_series)
        for metric, _ in fitted.series:
            series[metric.family] += metric.width
        return {
            family: FamilyReport(count, len(fitted.folded[family]), family in failed)
            for family, count in series.items()
        }


def _outputs(family: Family, context: FamilyContext) -> Iterator[Produced]:
    for producer in family.producers:
        if all(context.view.has(source) for source in producer.needs):
            yield Produced(producer, family.name, family.per_account, list(producer.function(context)))
