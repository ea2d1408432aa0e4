"""Turns one cluster's readings into batches of events."""

from itertools import chain

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.context import FamilyContext
from otel_slurm.events.finding import find_events
from otel_slurm.events.records import Event, pack
from otel_slurm.state.tables import Table, Tables

_EVENTS_PER_BATCH = 1000


def left_over_events(tables: Tables) -> Table[str, Event]:
    """The events that had not been queued yet when a state file of format 1 was last saved."""
    return tables.open("held_events", str, Event)


class EventStream:
    def __init__(self, config: Config, cluster: Cluster, tables: Tables) -> None:
        self._settings = config.events
        self._one_of_several = cluster.name if len(config.clusters) > 1 else None
        sizes = [destination.batch_size for destination in config.destinations_for("logs")]
        self._batch_size = min([_EVENTS_PER_BATCH, *sizes])
        self._left_over = left_over_events(tables)
        self._batches: list[bytes] = []

    def read(self, context: FamilyContext) -> None:
        """Makes this reading's batches. Any that were not taken are of a reading that was rolled back."""
        left_over = [self._left_over.pop(id) for id in list(self._left_over.rows)]
        events = chain(left_over, find_events(context, self._settings))
        observed = context.snapshot.time + context.snapshot.replay_shift
        self._batches = list(pack(events, self._batch_size, observed, self._one_of_several))

    def take_batches(self) -> list[bytes]:
        """They must be saved together with history's tables, which already count them as reported."""
        batches, self._batches = self._batches, []
        return batches
