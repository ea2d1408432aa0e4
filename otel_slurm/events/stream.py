"""Turns one cluster's readings into batches of events."""

from collections import ChainMap
from collections.abc import Iterable
from itertools import chain

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.events.cluster_events import find_events
from otel_slurm.events.records import Event, pack
from otel_slurm.history.changes import Changes
from otel_slurm.history.outages import DAY
from otel_slurm.model.node_states import FAULT_STATES, node_state
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Table, Tables
from otel_slurm.view.cluster import ClusterView, excludes_node

_EVENTS_PER_BATCH = 1000


def left_over_events(tables: Tables) -> Table[str, Event]:
    """The events that had not been queued yet when a state file of format 1 was last saved."""
    return tables.open("held_events", str, Event)


class EventStream:
    def __init__(self, config: Config, cluster: Cluster, tables: Tables) -> None:
        self._settings = config.events
        self._site = ClusterSettings(config, cluster)
        self._one_of_several = cluster.name if len(config.clusters) > 1 else None
        sizes = [destination.batch_size for destination in config.destinations_for("logs")]
        self._batch_size = min([_EVENTS_PER_BATCH, *sizes])
        self._left_over = left_over_events(tables)
        self._batches: list[bytes] = []
        self._job_names: ChainMap[int, str] = ChainMap()
        self._last_faulty: dict[str, float] = {}  # when each excluded node was last listed as out of service

    def take_over(self, previous: "EventStream") -> None:
        """Keeps what is known of jobs and nodes that are gone, through a reload or a rollback."""
        self._last_faulty = previous._last_faulty
        if self._settings.job_names:
            self._job_names = previous._job_names

    def read(self, snapshot: Snapshot, changes: Changes) -> None:
        """Makes this reading's batches. They replace any that a rolled-back reading has left."""
        left_over = [self._left_over.pop(id) for id in list(self._left_over.rows)]
        if self._settings.job_names and snapshot.has("job_names"):
            self._learn_names(snapshot, changes)
        view, excluded = ClusterView(snapshot, self._site), self._excluded_nodes(snapshot, changes)
        events = chain(left_over, find_events(view, changes, self._settings, self._job_names, excluded))
        observed = snapshot.time + snapshot.replay_shift
        self._batches = list(pack(events, self._batch_size, observed, self._one_of_several))

    def add(self, events: Iterable[Event], observed: float, service: str) -> None:
        """Adds events that history could not find again, such as a node's. They stay until taken."""
        self._batches += pack(events, self._batch_size, observed, self._one_of_several, service)

    def take_batches(self) -> list[bytes]:
        """Hands over this reading's batches.

        They must be saved together with history's tables, which already count them as reported.
        """
        batches, self._batches = self._batches, []
        return batches

    def _excluded_nodes(self, snapshot: Snapshot, changes: Changes) -> set[str]:
        """Names the nodes whose outages get no event.

        Deleting a node ends its outage, and Slurm no longer tells its pools then, so it is remembered.
        """
        site, now = self._site, snapshot.time
        if not site.excludes_pools:
            return set()
        faulty = (node for node in snapshot.nodes if node_state(node) in FAULT_STATES)
        self._last_faulty = {name: time for name, time in self._last_faulty.items() if now - time < DAY}
        self._last_faulty |= {node.name: now for node in faulty if excludes_node(site, node)}
        if not (changes.outages_started or changes.outages_ended):
            return set()
        deleted = self._last_faulty.keys() - {node.name for node in snapshot.nodes}
        return deleted | {node.name for node in snapshot.nodes if excludes_node(site, node)}

    def _learn_names(self, snapshot: Snapshot, changes: Changes) -> None:
        """Keeps the names of the listed jobs, and of those that left the list with their ending unknown."""
        known, runs = self._job_names, chain(changes.runs_ended, changes.runs_awaited)
        unlisted = {run.id: known[run.id] for run in runs if run.id in known}
        self._job_names = ChainMap(dict(snapshot.job_names), known.maps[0], unlisted)
