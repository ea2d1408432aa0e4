"""Finds the reasons why what is idle is only an estimate."""

from collections.abc import Iterator

from otel_slurm.model.snapshot import Snapshot
from otel_slurm.view.idle.claims import has_uneven_jobs, shows_all_jobs


def doubts_about_idle(snapshot: Snapshot) -> Iterator[str]:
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
