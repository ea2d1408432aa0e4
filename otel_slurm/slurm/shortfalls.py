"""Finds numbers that are short although every query succeeded."""

from collections.abc import Iterator

from otel_slurm.model.snapshot import Shortfall, Snapshot, SourceName

_PRIVATE_WORDS: dict[SourceName, str] = {
    "jobs": "jobs",
    "reservations": "reservations",
    "shares": "usage",
    "limits": "usage",
    "user_limits": "usage",
}
_PRIVATE_REMEDY = (
    "PrivateData hides part of this from the agent's user; "
    "grant it with `sacctmgr modify user NAME set AdminLevel=Operator`, or run as SlurmUser"
)
_GPU_REMEDY = (
    "GPU counts come from the jobs' requests, which is short for whole-node jobs; "
    "add gres/gpu to AccountingStorageTRES"
)
_SHARD_REMEDY = (
    "before 23.11 a node tells only how many of its GPUs have shards in use, so allocated shards are short; "
    "add gres/shard to AccountingStorageTRES"
)
_LASTING = 120  # sdiag recounts jobs every 30 s, so a shorter gap may be its lag


class ShortfallFinder:
    def __init__(self) -> None:
        self._gap_since: float | None = None

    def find(self, snapshot: Snapshot) -> Iterator[Shortfall]:
        hidden = snapshot.config.hidden
        if hidden is None:
            hidden = frozenset(["jobs"] if self._jobs_seem_hidden(snapshot) else [])
        for source, word in _PRIVATE_WORDS.items():
            if word in hidden and snapshot.has(source):
                yield Shortfall(source, "private_data", _PRIVATE_REMEDY)
        if snapshot.has("jobs") and _gpus_estimated(snapshot):
            yield Shortfall("jobs", "gpu_estimated", _GPU_REMEDY)
        if snapshot.has("nodes") and _shards_short(snapshot):
            yield Shortfall("nodes", "gpu_estimated", _SHARD_REMEDY)
        if snapshot.has("nodes") and (doubt := next(_doubts_about_idle(snapshot), None)):
            yield Shortfall("nodes", "idle_estimated", f"what is idle is an estimate, because {doubt}")

    def _jobs_seem_hidden(self, snapshot: Snapshot) -> bool:
        """Where the configuration does not tell: sdiag and the nodes are not filtered, but the jobs are."""
        if not (snapshot.has("jobs") and snapshot.has("diag")):
            return False
        placed = [job for job in snapshot.jobs if job.nodes and not job.spec.finished]
        stats = snapshot.diag.stats
        too_few_running = 2 * len(placed) < stats.get("jobs_running", 0)
        if not (too_few_running or (not snapshot.jobs and stats.get("jobs_pending"))):
            self._gap_since = None
            return False
        if self._gap_since is None:
            self._gap_since = snapshot.time
        held = sum(job.spec.resources.get("cpu", 0) for job in placed)
        nodes_agree = too_few_running and 2 * held < sum(node.allocated_cpus for node in snapshot.nodes)
        return nodes_agree or snapshot.time - self._gap_since >= _LASTING


def shows_all_jobs(snapshot: Snapshot) -> bool:
    return snapshot.has("jobs") and "jobs" not in (snapshot.config.hidden or ())


def _doubts_about_idle(snapshot: Snapshot) -> Iterator[str]:
    """What the nodes alone do not tell, and no other source told either."""
    if "partitions" in snapshot.status and not snapshot.has("partitions"):
        yield "the partitions could not be read; they are taken to be up"
    if any(partition.state is None for partition in snapshot.partitions):
        yield "the API v0.0.39 does not say whether a partition is up; use a later one, or Slurm's commands"
    active = [r for r in snapshot.reservations if r.is_active(snapshot.time)]
    if "reservations" in snapshot.status:
        reserved = sum("reserved" in node.flags for node in snapshot.nodes)
        if reserved > sum(reservation.nodes for reservation in active):
            yield "a node is in a reservation that is new or hidden; all of that node is taken to be reserved"
    if any(reservation.uneven for reservation in active):
        yield "Slurm does not say how much of each node a reservation has; it is taken to be the same on all"
    if not shows_all_jobs(snapshot):
        watched = {partition.name for partition in snapshot.partitions if partition.depends_on_its_jobs}
        in_part = {name for reservation in active for name, _ in reservation.parts}
        busy = (node for node in snapshot.nodes if node.allocated_cpus)
        if any(node.name in in_part or not watched.isdisjoint(node.partitions) for node in busy):
            yield "OverSubscribe, MaxCPUsPerNode and reserved cores depend on jobs that were not read"


def _shards_short(snapshot: Snapshot) -> bool:
    if not (snapshot.config.version or "").startswith(("22.", "23.02")):
        return False
    on_nodes = sum(gres.used for node in snapshot.nodes for gres in node.gres if gres.name == "shard")
    running = (job.spec for job in snapshot.jobs if job.spec.state == "running")
    return 0 < on_nodes < sum(spec.resources.get("shard", 0) for spec in running)


def _gpus_estimated(snapshot: Snapshot) -> bool:
    # A whole-node job holds GPUs without asking for any, so the jobs alone cannot tell.
    if snapshot.config.tracks_gpus is False and any(node.gpus for node in snapshot.nodes):
        return True
    return any(job.spec.gpus_estimated and not job.spec.finished for job in snapshot.jobs)
