"""Resources that only the job list shows, such as GPUs and licences that are not in AccountingStorageTRES.

No record holds them, so what a job held of them is unknown unless a reading saw it.
"""

from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables

_ALWAYS_TRACKED = frozenset(("cpu", "memory", "node"))


class UntrackedResources:
    def __init__(self, tables: Tables) -> None:
        self._seen = tables.open("untracked_resources", str, frozenset[str])  # by pool
        self._pools_with_gpus: set[str] = set()  # only where the configuration says that GPUs are no TRES

    def read_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.has("config") and snapshot.config.tracks_gpus is not False:
            self._pools_with_gpus = set()
        elif snapshot.has("config") and snapshot.has("nodes"):
            with_gpus = (node for node in snapshot.nodes if node.gpus)
            self._pools_with_gpus = {pool for node in with_gpus for pool in node.partitions}

    def compare(self, record: Run, listed: Run) -> None:
        """Notes the resources that the job list showed for a run, but that its record lacks."""
        if not record.resources or record.state == "resizing":
            return
        known = self._seen.rows.get(record.partition, frozenset())
        missing = known.union(listed.resources).difference(record.resources, _ALWAYS_TRACKED)
        if missing != known:
            self._seen.put(record.partition, missing)

    def may_be_missing_from(self, record: Run) -> bool:
        return record.partition in self._pools_with_gpus or bool(self._seen.rows.get(record.partition))
