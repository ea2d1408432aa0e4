"""Compares the include_ and exclude_ lists with what a reading shows of the cluster."""

from collections.abc import Iterator

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.unmatched import NO_MATCH, Mismatch, find_mismatches, losses
from otel_slurm.model.snapshot import Shortfall, Snapshot


def mismatches(snapshot: Snapshot, settings: ClusterSettings) -> Iterator[Mismatch]:
    if settings.excluded_values:
        yield from find_mismatches(settings, _pools(snapshot), known_queues(snapshot, settings))


def mismatch_shortfalls(snapshot: Snapshot, settings: ClusterSettings) -> list[Shortfall]:
    problem = losses(mismatches(snapshot, settings))
    return [Shortfall("settings", NO_MATCH, problem)] if problem else []


def known_queues(snapshot: Snapshot, settings: ClusterSettings) -> set[str]:
    """Every account or user. Empty without the fair-share tree, since one that has no jobs may be idle."""
    if not (settings.hides_users and snapshot.shares) or snapshot.is_short("shares", "private_data"):
        return set()
    if settings.queue_field == "user":
        in_tree = {share.user for share in snapshot.shares if share.user}
        return in_tree and in_tree | {job.spec.user for job in snapshot.jobs}
    return {share.account for share in snapshot.shares} | {job.spec.account for job in snapshot.jobs}


def _pools(snapshot: Snapshot) -> set[str]:
    """Every partition. The nodes tell of hidden ones, which older APIs leave out of their list."""
    if not snapshot.has("partitions") and "partitions" in {*snapshot.status, *snapshot.pending}:
        return set()
    of_nodes = {pool for node in snapshot.nodes for pool in node.partitions}
    return of_nodes | {partition.name for partition in snapshot.partitions}
