"""One cluster's parts: the poller that reads it, its history, and the evaluator of its families."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.engine.family import Family
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.events.finding import event_sources
from otel_slurm.events.stream import EventStream
from otel_slurm.families.catalogue import choose_families, sources_of
from otel_slurm.history.changes import Changes
from otel_slurm.history.history import History
from otel_slurm.history.runs import HistorySettings
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import ESSENTIAL, FROM_ACCOUNTING, Shortfall, Snapshot, SourceName
from otel_slurm.runtime.poller import Poller
from otel_slurm.runtime.problem_log import ProblemLog
from otel_slurm.slurm.connect import backend_settings, connect
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

_SINGLE_READING_LOOK_BACK = 3600  # seconds of accounting, for the efficiency family
_HISTORY_FAILED = Shortfall("history", "internal_error", "this is a bug in otel-slurm; please report it")


class ClusterMonitor:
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
        self.name = cluster.name or ""  # in the state file and the queues
        self.metrics = [metric for family in families for metric in family.metrics]
        self.poller = poller
        self.problems = ProblemLog()
        self.state: StateFile | None = None
        self._families = families
        self._repeating = repeating
        self._wants_events = events
        self._history_settings = _history_settings(config, cluster, families, events, repeating)
        self._closed = self._was_interrupted = False
        self._history: History | None = None
        self._build_on(Tables())

    def keep_in(self, state: StateFile | None) -> None:
        """Before the first reading: goes on from what the file holds."""
        # A replay's clock stands still in the past, so it must not touch a real cluster's history.
        if state and not self.cluster.replay:
            self.state = state
            self._build_on(Tables(state, self.name))

    def take_over(self, previous: "ClusterMonitor") -> None:
        """Before the first reading: goes on from the same cluster's monitor with other settings."""
        self._build_on(previous.tables)
        self.state, self.problems = previous.state, previous.problems
        if self._history_settings == previous._history_settings:
            self._history = previous._history
        self.evaluator.take_over(previous.evaluator)
        self.poller.take_over(previous.poller)

    def take(self) -> MetricSet:
        """One reading."""
        return self.evaluate(self.read())

    def read(self) -> Snapshot:
        snapshot = self.poller.read(self._history.next_query) if self._history else self.poller.read()
        self._was_interrupted = self._closed
        return snapshot

    def evaluate(self, snapshot: Snapshot, agent: AgentStatus | None = None) -> MetricSet:
        changes = self._changes(snapshot)
        if self.events:
            self.events.read(replace(self.evaluator.context(snapshot), changes=changes))
        reading = self.evaluator.evaluate(snapshot, changes, agent)
        if not self._was_interrupted:  # closing kills the queries, which is no fault of Slurm's
            self.problems.of_sources(reading.cluster, reading.status, reading.shortfalls)
            self.problems.of_budget(reading)
        return reading

    def close(self) -> None:
        self._closed = True
        self.poller.close()

    def _build_on(self, tables: Tables) -> None:
        config, cluster = self.config, self.cluster
        self.tables = tables
        self.evaluator = Evaluator(self._families, config, cluster, self._repeating, tables)
        self.events = EventStream(config, cluster, tables) if self._wants_events else None
        self._history = History(tables, self._history_settings) if self._history_settings else None

    def _changes(self, snapshot: Snapshot) -> Changes:
        try:
            return self._history.update(snapshot) if self._history else Changes()
        except Exception:
            log.exception("%s: history failed, so its metrics are absent", snapshot.cluster)
            return Changes(shortfalls=[_HISTORY_FAILED])


def open_cluster(
    config: Config,
    cluster: Cluster,
    *,
    repeating: bool = True,
    only: Sequence[SourceName] | None = None,
    user_names: bool = False,
    events: bool = False,
) -> ClusterMonitor:
    """`repeating=False` is for a command that takes one reading and ends.

    Such a reading has no earlier one to start from. So it looks back in accounting, and shows a new
    counter's value at once. It also reads jobs and nodes whichever families are on, for the exit status.
    """
    families = choose_families(config)
    more = [*(() if repeating else ESSENTIAL), *(event_sources(config.events) if events else ())]
    sources = only or sources_to_read(config, families, more)
    settings = ClusterSettings(config, cluster)
    user_names = (
        user_names
        or (events and config.events.users)
        or any(family.user_names for family in families)
        or (settings.hides_users and any(family.lists_users for family in families))
        or settings.queue_field == "user"
    )
    backend, recorded_at = connect(config, cluster, user_names)
    poller = Poller(
        backend,
        sources,
        config,
        cluster.name,
        recorded_at,
        wait_for=ESSENTIAL if repeating else None,
        backend_settings=backend_settings(config, cluster, user_names),
    )
    return ClusterMonitor(config, cluster, families, poller, repeating, events)


def sources_to_read(
    config: Config, families: Collection[Family], more: Collection[SourceName] = ()
) -> list[SourceName]:
    sources = {*sources_of(families), *more}
    if config.history == "readings":
        if needy := [family.name for family in families if family.steps]:
            raise ConfigError(f'the family {needy[0]} needs accounting, but history is "readings"')
        sources.difference_update(FROM_ACCOUNTING)
    return sorted(sources)


def _history_settings(
    config: Config, cluster: Cluster, families: Sequence[Family], events: bool, repeating: bool
) -> HistorySettings | None:
    """None if nothing needs history."""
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
