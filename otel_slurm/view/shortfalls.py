"""Finds numbers that are short although every query succeeded."""

from collections.abc import Iterator

from otel_slurm.model.cluster import Partition
from otel_slurm.model.snapshot import Shortfall, Snapshot, SourceName
from otel_slurm.slurm.formats.gres import SLICES
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.view.idle.claims import has_uneven_jobs, shows_all_jobs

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
    "GPU counts come from the jobs' requests, which is short for --ntasks-per-gpu; "
    "add gres/gpu to AccountingStorageTRES"
)
_SLICE_REMEDY = (
    "before 23.11 a node tells only how many of its GPUs have shards or MPS shares in use, "
    "so those are short; add gres/shard or gres/mps to AccountingStorageTRES"
)
_MERGED_REMEDY = (
    "squeue merged tasks of an array that wait for different reasons, so they all count under the first; "
    "slurmrestd keeps them apart"
)
_CLOUD_REMEDY = (
    "a partition has nodes that Slurm does not show; 22.05 hides powered-down cloud nodes "
    "unless slurm.conf has PrivateData=cloud"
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
        if snapshot.has("nodes") and _slices_short(snapshot):
            yield Shortfall("nodes", "gpu_estimated", _SLICE_REMEDY)
        if any(job.spec.mixed_reasons and job.tasks > 1 for job in snapshot.jobs):
            yield Shortfall("jobs", "merged_array", _MERGED_REMEDY)
        if snapshot.has("nodes") and _cloud_nodes_hidden(snapshot):
            yield Shortfall("nodes", "hidden_nodes", _CLOUD_REMEDY)
        if doubtful := next(_doubtful_nodes(snapshot), None):
            remedy = (
                f"{doubtful[:80]!r} is not in its partitions, and may be a line of another node's comment"
            )
            yield Shortfall("nodes", "doubtful_node", remedy)
        if snapshot.has("nodes") and (doubt := next(_doubts_about_idle(snapshot), None)):
            yield Shortfall("nodes", "idle_estimated", f"what is idle is an estimate, because {doubt}")

    def _jobs_seem_hidden(self, snapshot: Snapshot) -> bool:
        """Guesses whether PrivateData hides jobs, where Slurm's configuration does not tell.

        PrivateData filters the job list, but neither sdiag nor the nodes, so they are compared.
        """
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


def _members(partition: Partition) -> set[str]:
    try:
        return set(expand_hosts(partition.node_list))
    except ValueError:
        return set()


def _cloud_nodes_hidden(snapshot: Snapshot) -> bool:
    if not (snapshot.config.version or "").startswith("22.") or snapshot.config.shows_cloud_nodes:
        return False
    if any({"cloud", "powered_down"} <= node.flags for node in snapshot.nodes):
        return False  # it shows them, so the missing nodes are FUTURE ones
    shown = {node.name for node in snapshot.nodes}
    return any(_members(partition) - shown for partition in snapshot.partitions)


def _doubtful_nodes(snapshot: Snapshot) -> Iterator[str]:
    """Names the nodes that may be only a line of another node's comment, as their partitions lack them."""
    suspects = [node for node in snapshot.nodes if node.follows_text]
    if suspects and snapshot.has("partitions"):
        members = {partition.name: _members(partition) for partition in snapshot.partitions}
        for node in suspects:
            if any(node.name not in members.get(pool, ()) for pool in node.partitions):
                yield node.name


def _slices_short(snapshot: Snapshot) -> bool:
    if not (snapshot.config.version or "").startswith(("22.", "23.02")):
        return False
    for name in SLICES:
        on_nodes = sum(gres.used for node in snapshot.nodes for gres in node.gres if gres.name == name)
        running = (job.spec for job in snapshot.jobs if job.spec.state == "running")
        if 0 < on_nodes < sum(spec.resources.get(name, 0) for spec in running):
            return True
    return False


def _gpus_estimated(snapshot: Snapshot) -> bool:
    # A job with --ntasks-per-gpu shows no request for GPUs, so the jobs alone cannot tell.
    if snapshot.config.tracks_gpus is False and any(node.gpus for node in snapshot.nodes):
        return True
    return any(job.spec.gpus_estimated and not job.spec.finished for job in snapshot.jobs)


def _doubts_about_idle(snapshot: Snapshot) -> Iterator[str]:
    """Yields each reason why the amounts that are idle are only an estimate."""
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
    if has_uneven_jobs(snapshot):
        yield "Slurm does not say how many CPUs a job has on each of its nodes; they are taken to be the same"
    if _blocks_may_be_taken(snapshot):
        yield "a partition with Exclusive=TOPO shares busy nodes with another, and may not get their blocks"
    if unknown := {partition.name for partition in snapshot.partitions if not partition.sharing_known}:
        running = (job.spec for job in snapshot.jobs if job.spec.state == "running")
        if any(spec.sharing == "oversubscribe" and spec.partitions[0] in unknown for spec in running):
            yield "jobs share CPUs, and the API v0.0.38 lacks OverSubscribe; use a later one"


def _blocks_may_be_taken(snapshot: Snapshot) -> bool:
    """Whether other partitions' jobs may bar a whole block.

    Slurm marks a block's other nodes BLOCKED for a job that has the whole block, but for no other job.
    """
    topo = {partition.name for partition in snapshot.partitions if partition.whole_blocks}
    nodes = [node for node in snapshot.nodes if not topo.isdisjoint(node.partitions)] if topo else []
    if not any(node.base == "idle" and "blocked" not in node.flags for node in nodes):
        return False
    others = {pool for node in nodes if node.allocated_cpus for pool in node.partitions} - topo
    return any(job.spec.state == "running" and job.spec.partitions[0] in others for job in snapshot.jobs)
