"""One cluster's parts: the poller that reads it, its history, and the evaluator of its families."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.events.stream import EventStream
from otel_slurm.families.cluster.agent import INCOMPLETE
from otel_slurm.history.accounting import HistorySettings
from otel_slurm.history.changes import Changes
from otel_slurm.history.history import History
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Shortfall, Snapshot
from otel_slurm.overview.cluster import CAPACITY_METRICS, cluster_overview
from otel_slurm.overview.status import Overview
from otel_slurm.runtime.outbox import Outbox
from otel_slurm.runtime.poller import Poller
from otel_slurm.runtime.privacy import limit_saved_names, recall_database_privacy
from otel_slurm.runtime.problem_log import ProblemLog
from otel_slurm.runtime.state import AgentState
from otel_slurm.state.published import PublishedCopy
from otel_slurm.state.store import StateError
from otel_slurm.state.tables import Tables
from otel_slurm.view.cluster import ClusterView

if TYPE_CHECKING:  # the queue loads the SDK, which the short commands do without
    from otel_slurm.export.otlp.send_queue import SendQueue

log = logging.getLogger(__name__)

_SINGLE_READING_LOOK_BACK = 3600  # seconds of accounting, for the efficiency family
_MOST_POOLS_SHOWN = 30  # on the status page
_LONGEST_CATCH_UP = 900  # seconds for which counters are withheld, if nothing shows the state to be a backup
_BUG = "this is a bug in otel-slurm; counters wait until a reading works again. Please report it"
_HISTORY_FAILED = Shortfall("history", "internal_error", _BUG)
_NOT_SAVED = Shortfall("state", "not_saved", "counters are withheld until the state can be saved")
_CATCHING_UP = Shortfall(
    "history",
    "catching_up",
    "counters are withheld until the jobs, and what accounting recorded since the state was saved, are read",
)

Observer = Callable[[FamilyContext, MetricSet], None]  # is shown a reading while its view still exists


class _Counting(NamedTuple):
    """The parts that keep their memory in a cluster's tables."""

    evaluator: Evaluator
    history: History | None
    events: EventStream | None
    published: PublishedCopy | None

    def take_over(self, previous: _Counting) -> None:
        """Hands on the little that they remember outside the tables."""
        self.evaluator.take_over(previous.evaluator)
        if self.events and previous.events:
            self.events.take_over(previous.events)


class ClusterMonitor:
    """Turns what one cluster's poller reads into series and events.

    A reading is `read`, `evaluate` and `save`. Its changes are one transaction.

    After a failure, history, counters and events go back to what was last saved, as in a restart. The next
    reading then finds the same runs again.
    """

    service_name = "otel-slurm"

    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        families: Sequence[Family],
        poller: Poller,
        repeating: bool,
        events: bool = False,
    ) -> None:
        self.config = config
        self.cluster = cluster
        self.settings = ClusterSettings(config, cluster)
        self.name = cluster.name or ""  # in the state file and the queues
        self.metrics = [metric for family in families for metric in family.metrics]
        self.poller = poller
        self.problems = ProblemLog()
        self.tables = Tables()
        self._families = families
        self._repeating = repeating
        self._wants_events = events
        self._history_settings = _history_settings(config, cluster, families, events, repeating)
        self._state = AgentState()
        self._outbox = Outbox(self.name)
        self._is_identified = True  # the tables are known to be this cluster's
        self._is_behind = True  # the counters may be below what was published before a restart
        self._catch_up_began: float | None = None
        self._is_half_done = False  # the tables hold a part of a reading's changes
        self._closed = self._was_interrupted = False

    @property
    def evaluator(self) -> Evaluator:
        return self._counting.evaluator

    @property
    def events(self) -> EventStream | None:
        return self._counting.events

    def keep_in(self, state: AgentState) -> None:
        """Before the first reading: goes on from what the state file holds."""
        # A replay's clock stands still in the past, so it must not touch a real cluster's history.
        if not self.cluster.replay:
            self._state = state
        if self._state.clusters:
            self._count_in(self._state.clusters.likely(self.name))
            self._is_identified = not self.tables.store.clusters()

    def take_over(self, previous: ClusterMonitor) -> None:
        """Before the first reading: goes on from the same cluster's monitor with other settings."""
        self._count_in(previous.tables)
        self._state, self._outbox, self.problems = previous._state, previous._outbox, previous.problems
        self._is_identified, self._is_half_done = previous._is_identified, previous._is_half_done
        self._is_behind, self._catch_up_began = previous._is_behind, previous._catch_up_began
        if self._history_settings == previous._history_settings:
            self._counting = self._counting._replace(history=previous._counting.history)
        self._counting.take_over(previous._counting)
        self.poller.take_over(previous.poller)

    def start(self) -> None:
        """Starts what an agent does between readings. For a cluster that is nothing."""

    def prepare_last_reading(self) -> bool:
        """Whether a clean stop needs one more reading. A cluster's history is found again after a restart."""
        return False

    def take(self) -> MetricSet:
        """Takes a whole reading, for a caller that sends no events."""
        return self.save(self.evaluate(self.read()))

    def read(self) -> Snapshot:
        if self._is_half_done:
            self._roll_back()
        snapshot = self._ask_slurm()
        if self._changed_to_own_tables(snapshot):
            snapshot = self._ask_slurm()  # accounting was asked for what other tables lacked
        recall_database_privacy(self.tables, snapshot)
        self._was_interrupted = self._closed
        return snapshot

    def evaluate(
        self, snapshot: Snapshot, agent: AgentStatus | None = None, observe: Observer | None = None
    ) -> MetricSet:
        """Gives the reading's series. Its gauges are right even if counting has failed."""
        self._is_half_done = True
        try:
            metric_set = self._count(snapshot, agent, observe)
            self._is_half_done = self._a_counting_family_failed(metric_set)
        except Exception:
            self.problems.of_bug(snapshot.cluster)
            metric_set = self.evaluator.evaluate(
                snapshot, Changes(shortfalls=[_HISTORY_FAILED]), agent, withhold=True, observe=observe
            )
        if not self._was_interrupted:  # closing kills the queries, which is no fault of Slurm's
            self.problems.of_sources(metric_set.cluster, metric_set.status, metric_set.shortfalls)
            self.problems.of_budget(metric_set)
        return metric_set

    def overview(self, view: ClusterView, metric_set: MetricSet) -> Overview:
        """What the status page keeps of a reading."""
        published = set(self.metrics).difference(metric_set.dropped)
        has_capacity = published >= CAPACITY_METRICS and not CAPACITY_METRICS.isdisjoint(metric_set.series)
        return cluster_overview(view, metric_set.series if has_capacity else None, _MOST_POOLS_SHOWN)

    def save(self, metric_set: MetricSet, event_queues: Sequence[SendQueue] = ()) -> MetricSet:
        """Saves history, counters and events together, and gives what may be published.

        No counter leaves the agent before it is saved, or it would fall after a crash.
        """
        if self._is_half_done:
            return metric_set.without_counters()
        try:
            self._outbox.save(self.tables, self.events.take_batches() if self.events else [], event_queues)
            if (published := self._counting.published) and not published.state_may_be_older:
                published.update()
        except StateError as error:
            self.problems.of_saving(metric_set.cluster, error)
            return metric_set.without_counters(flag=(INCOMPLETE, _NOT_SAVED[:2], 1))
        except Exception:
            self._is_half_done = True
            raise
        self.problems.of_saving(metric_set.cluster, None)
        return metric_set

    def close(self) -> None:
        self._closed = True
        self.poller.close()

    def release_tables(self) -> None:
        """Lets a cluster with another `name` and the same ClusterName go on from them."""
        if self._state.clusters:
            self._state.clusters.release(self.tables)

    @cached_property
    def _counting(self) -> _Counting:
        return self._counting_in(self.tables)

    def _roll_back(self) -> None:
        previous = self._counting
        self._count_in(self.tables.as_last_saved())
        self._counting.take_over(previous)
        self._is_half_done = False

    def _count_in(self, tables: Tables) -> None:
        self._counting, self.tables = self._counting_in(tables), tables

    def _counting_in(self, tables: Tables) -> _Counting:
        counting = _Counting(
            Evaluator(self._families, self.config, self.cluster, self._repeating, tables),
            History(tables, self._history_settings) if self._history_settings else None,
            EventStream(self.config, self.cluster, tables) if self._wants_events else None,
            PublishedCopy(tables) if tables.store.path else None,
        )
        limit_saved_names(tables, self.config, self.cluster, self._families, self._wants_events)
        return counting

    def _ask_slurm(self) -> Snapshot:
        history = self._counting.history
        return self.poller.read(history.next_query) if history else self.poller.read()

    def _changed_to_own_tables(self, snapshot: Snapshot) -> bool:
        """Once Slurm has told its ClusterName, makes sure that the tables are that cluster's."""
        self._is_identified |= "config" not in snapshot.pending and (
            snapshot.has("config") or "config" not in snapshot.status
        )
        if not (self._state.clusters and snapshot.name_in_slurm) or self._closed:
            return False
        is_only_cluster = len(self.config.clusters) == 1
        own = self._state.clusters.confirmed(self.tables, self.name, snapshot.name_in_slurm, is_only_cluster)
        if own is self.tables:
            return False
        self._count_in(own)
        self._is_behind, self._catch_up_began = True, None
        return True

    def _count(self, snapshot: Snapshot, agent: AgentStatus | None, observe: Observer | None) -> MetricSet:
        evaluator, history, events, published = self._counting
        changes = history.update(snapshot) if history and self._is_identified else Changes()
        may_be_backup = bool(published and published.state_may_be_older)
        has_caught_up = self._is_identified and (
            changes.caught_up or (not may_be_backup and self._need_not_catch_up(snapshot.time))
        )
        self._is_behind = may_be_backup or not has_caught_up
        withheld_for = [_CATCHING_UP] * self._is_behind + [_NOT_SAVED] * self.problems.cannot_save
        changes.shortfalls += [*self._state.shortfalls, *withheld_for]
        if events:
            events.read(snapshot, changes)
        metric_set = evaluator.evaluate(
            snapshot, changes, agent, withhold=bool(withheld_for), observe=observe
        )
        if has_caught_up and published and published.state_may_be_older:
            if later := published.as_tables():
                evaluator.take_up_later(later)
            else:
                has_outages = snapshot.has("outages") and not snapshot.is_short("outages", "private_data")
                evaluator.go_on_from_backup(has_runs=changes.lag is not None, has_outages=has_outages)
            published.state_may_be_older = False
        return metric_set

    def _need_not_catch_up(self, now: float) -> bool:
        """Counters were published since the start, or accounting has kept them waiting long enough."""
        self._catch_up_began = self._catch_up_began or now
        return not self._is_behind or now - self._catch_up_began >= _LONGEST_CATCH_UP

    def _a_counting_family_failed(self, metric_set: MetricSet) -> bool:
        failed = {short.source for short in metric_set.shortfalls if short.reason == "internal_error"}
        return any(
            family.history or any(metric in metric_set.stored for metric in family.metrics)
            for family in self._families
            if family.name in failed
        )


def _history_settings(
    config: Config, cluster: Cluster, families: Sequence[Family], events: bool, repeating: bool
) -> HistorySettings | None:
    """The settings for history, or None if nothing needs it."""
    if not (events or any(family.history for family in families)):
        return None
    steps = events or any(family.steps for family in families)
    is_single = not repeating or bool(cluster.replay)
    return HistorySettings(
        mode=config.history,
        max_catch_up=int(config.max_catch_up),
        interval=config.interval,
        steps=steps,
        # slurmrestd builds each reply whole in memory, and takes a request for each job id.
        runs_per_query=1000 if cluster.rest else 2000,
        jobs_per_query=10 if cluster.rest else 200,
        look_back=_SINGLE_READING_LOOK_BACK if is_single and steps else 0,
    )
