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
        # For each node of an excluded pool, since when Slurm no longer lists it, or 0 while it does.
        self._excluded = tables.open("excluded_nodes", str, int)

    def take_over(self, previous: "EventStream") -> None:
        """Keeps the names of jobs that are gone, through a reload or a rollback."""
        if self._settings.job_names:
            self._job_names = previous._job_names

    def read(self, snapshot: Snapshot, changes: Changes) -> None:
        """Makes this reading's batches. They replace any that a rolled-back reading has left."""
        left_over = [self._left_over.pop(id) for id in list(self._left_over.rows)]
        if self._settings.job_names and snapshot.has("job_names"):
            self._learn_names(snapshot, changes)
        if snapshot.has("nodes"):
            self._note_excluded_nodes(snapshot)
        view, excluded = ClusterView(snapshot, self._site), self._excluded.rows.keys()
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

    def _note_excluded_nodes(self, snapshot: Snapshot) -> None:
        """Keeps the names of the nodes whose outages get no event.

        Slurm does not tell the pools of a deleted node, so its name stays for a day after it is missed.
        """
        table, now = self._excluded, int(snapshot.time)
        if not (self._site.excludes_pools or table.rows):
            return
        is_excluded = {node.name: excludes_node(self._site, node) for node in snapshot.nodes}
        for name, missed_at in list(table.rows.items()):
            if is_excluded.get(name) is False or 0 < missed_at < now - DAY:
                table.pop(name)
            elif name not in is_excluded and not missed_at:
                table.put(name, now)
        for name, excluded in is_excluded.items():
            if excluded and table.rows.get(name) != 0:
                table.put(name, 0)

    def _learn_names(self, snapshot: Snapshot, changes: Changes) -> None:
        """Keeps the names of the listed jobs, and of those that left the list with their ending unknown."""
        known, runs = self._job_names, chain(changes.runs_ended, changes.runs_awaited)
        unlisted = {run.id: known[run.id] for run in runs if run.id in known}
        self._job_names = ChainMap(dict(snapshot.job_names), known.maps[0], unlisted)
