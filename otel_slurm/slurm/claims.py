"""Adds to the nodes what only the reservations, the jobs and the configuration tell about them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from otel_slurm.model.cluster import Reservation
from otel_slurm.model.nodes import Claims, Node
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.formats.gres import all_in_use
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.shortfalls import shows_all_jobs

_HOLDING_CPUS = ("running", "configuring", "suspended", "stopped", "signaling", "resizing")
_MOST_PLACEMENTS = 1_000_000  # bounds the work, whatever the host lists claim


def with_claims(snapshot: Snapshot) -> Sequence[Node]:
    """Most clusters have nothing to add, and get their nodes back as they are."""
    watched = {partition.name for partition in snapshot.partitions if partition.depends_on_its_jobs}
    active = [r for r in snapshot.reservations if r.is_active(snapshot.time)]
    in_part = [reservation for reservation in active if reservation.parts]
    if not (watched or in_part or snapshot.config.whole_nodes):
        return snapshot.nodes
    holdings = _Holdings(snapshot, watched, {reservation.name for reservation in in_part})
    parts = _reserved_parts(active) if in_part else {}

    def completed(node: Node) -> Node:
        if snapshot.config.whole_nodes and node.allocated_cpus:
            node = replace(node, gres=all_in_use(node.gres))
        claims = node.claims
        # The node's flag is of this reading, and the list of reservations may be older.
        if "reserved" in node.flags and node.name in parts:
            reserved, used = parts[node.name], holdings.in_reservations[node.name]
            cpus = reserved["core"] * node.cpus_per_core - used["cpu"]
            claims = Claims(max(0, cpus), max(0, reserved["gpu"] - used["gpu"]))
        if node.allocated_cpus and not watched.isdisjoint(node.partitions):
            claims = claims._replace(cpus_by_partition=holdings.by_partition(node))
        return node if claims is node.claims else replace(node, claims=claims)

    return list(map(completed, snapshot.nodes))


def _reserved_parts(active: Sequence[Reservation]) -> dict[str, Counter[str]]:
    """The reserved cores and GPUs of each node that no reservation holds whole."""
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    for reservation in active:
        for name, cores in reservation.parts:
            parts[name].update(core=cores, gpu=_share(reservation.gpus, len(reservation.parts)))
    for name in _hosts_of([reservation.node_list for reservation in active if not reservation.parts]):
        parts.pop(name, None)
    return parts


class _Holdings:
    """What the jobs of some partitions and reservations hold on each node."""

    def __init__(self, snapshot: Snapshot, partitions: set[str], reservations: set[str]) -> None:
        self._known = shows_all_jobs(snapshot)
        self._not_sharing = {p.name for p in snapshot.partitions if p.jobs_per_cpu == 1}
        self._cpus: dict[str, Counter[str]] = defaultdict(Counter)
        self.in_reservations: dict[str, Counter[str]] = defaultdict(Counter)
        placements = 0
        for job in snapshot.jobs if partitions or reservations else ():
            spec = job.spec
            if spec.state not in _HOLDING_CPUS:
                continue
            watched = partitions.intersection(spec.partitions[:1])
            if not (watched or spec.reservation in reservations):
                continue
            hosts = list(_hosts_of([job.nodes]))
            if (placements := placements + len(hosts)) > _MOST_PLACEMENTS:
                self._known = False
                return
            for host in hosts:
                cpus, gpus = (_share(spec.resources.get(name, 0), len(hosts)) for name in ("cpu", "gpu"))
                for partition in watched:
                    # A suspended job gives its CPUs back, unless it only waits for its turn on them.
                    if spec.state != "suspended" or partition not in self._not_sharing:
                        self._cpus[host][partition] += cpus
                if spec.reservation in reservations:
                    self.in_reservations[host].update(cpu=cpus, gpu=gpus)

    def by_partition(self, node: Node) -> tuple[tuple[str, int], ...] | None:
        cpus = self._cpus.get(node.name, Counter())
        if len(node.partitions) == 1:  # then the node's own count is exact, but for CPUs that are shared
            [only] = node.partitions
            if only in self._not_sharing:
                return ((only, node.allocated_cpus),)
            return ((only, max(node.allocated_cpus, cpus[only])),)
        return tuple(sorted(cpus.items())) if self._known else None


def _share(amount: int, nodes: int) -> int:
    """Slurm gives only the sum over the nodes. Rounding up errs towards less that is idle."""
    return -(-amount // nodes)


def _hosts_of(host_lists: Sequence[str]) -> Iterator[str]:
    try:
        yield from expand_hosts(",".join(host_lists))
    except ValueError:
        return
