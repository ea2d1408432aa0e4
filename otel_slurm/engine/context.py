"""What a family's function is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.counters import CounterStore
from otel_slurm.history.changes import Changes
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Shortfall, Snapshot
from otel_slurm.view.cluster import ClusterView

State = TypeVar("State")


@dataclass(frozen=True)
class FamilyContext:
    view: ClusterView  # the cluster as it is now
    changes: Changes  # what happened since the last reading
    counters: CounterStore
    memory: dict[type, Any]  # see `remembered`
    agent: AgentStatus | None  # None in a single reading, and in the library
    shortfalls: Sequence[Shortfall]

    @property
    def snapshot(self) -> Snapshot:
        """All that was read, with nothing excluded. Prefer `view`."""
        return self.view.snapshot

    @property
    def settings(self) -> ClusterSettings:
        return self.view.settings

    def remembered(self, kind: type[State]) -> State:
        """The one object of this class that lasts from reading to reading, until a reload."""
        if kind not in self.memory:
            self.memory[kind] = kind()
        state: State = self.memory[kind]
        return state
