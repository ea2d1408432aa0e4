"""Adds to the nodes what only the reservations, the jobs and the configuration tell about them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from otel_slurm.model.cluster import Reservation
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.nodes import Claims, Node
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.formats.gres import all_in_use
from otel_slurm.slurm.formats.hostlist import expand_hosts

_HOLDING_CPUS = ("running", "configuring", "suspended", "stopped", "signaling", "resizing")
_MOST_PLACEMENTS = 1_000_000  # bounds the work, whatever the host lists claim


def shows_all_jobs(snapshot: Snapshot) -> bool:
    """Whether the job list was read, and PrivateData hides none of it."""
    return snapshot.has("jobs") and "jobs" not in (snapshot.config.hidden or ())


def with_claims(snapshot: Snapshot) -> Sequence[Node]:
    """The nodes with their claims. Most clusters have none, and get their nodes back as they are."""
    holdings = _Holdings(snapshot)
    if not (holdings.partitions or holdings.reservations or snapshot.config.whole_nodes):
        return snapshot.nodes
    active = [r for r in snapshot.reservations if r.is_active(snapshot.time)]
    parts = _reserved_parts(active) if holdings.reservations else {}

    def completed(node: Node) -> Node:
        if snapshot.config.whole_nodes and node.allocated_cpus:
            node = replace(node, gres=all_in_use(node.gres))
        claims = node.claims
        # The node's flag is of this reading, and the list of reservations may be older.
        if "reserved" in node.flags and node.name in parts:
            reserved, used = parts[node.name], holdings.in_reservations[node.name]
            cpus = reserved["core"] * node.cpus_per_core - used["cpu"]
            claims = Claims(max(0, cpus), max(0, reserved["gpu"] - used["gpu"]))
        if node.allocated_cpus and not holdings.partitions.isdisjoint(node.partitions):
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


def has_uneven_jobs(snapshot: Snapshot) -> bool:
    """Whether what is idle depends on a job's share of a node that can only be estimated."""
    return _Holdings(snapshot).estimated


class _Holdings:
    """What jobs hold on each node, for the partitions and reservations whose idle resources depend on it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.partitions = {pool.name for pool in snapshot.partitions if pool.depends_on_its_jobs}
        self.reservations = {r.name for r in snapshot.reservations if r.parts and r.is_active(snapshot.time)}
        self.in_reservations: dict[str, Counter[str]] = defaultdict(Counter)
        self.estimated = False
        self._known = shows_all_jobs(snapshot)
        self._sharing = {pool.name for pool in snapshot.partitions if pool.jobs_per_cpu > 1}
        self._cpus: dict[str, Counter[str]] = defaultdict(Counter)
        if self.partitions or self.reservations:
            placed = self._place(snapshot.jobs)
            for node in snapshot.nodes:
                if any(self._is_watched(spec) for spec, _ in placed.get(node.name, ())):
                    self._add(node, placed[node.name])

    def _is_watched(self, spec: JobSpec) -> bool:
        return spec.partitions[0] in self.partitions or spec.reservation in self.reservations

    def _place(self, jobs: Sequence[Job]) -> dict[str, list[tuple[JobSpec, int]]]:
        """Each node's jobs, with how many nodes they have."""
        placed: dict[str, list[tuple[JobSpec, int]]] = defaultdict(list)
        placements = 0
        for job in jobs:
            if job.spec.state in _HOLDING_CPUS:
                is_list = "[" in job.nodes or "," in job.nodes
                hosts = list(_hosts_of([job.nodes])) if is_list else [job.nodes]
                if (placements := placements + len(hosts)) > _MOST_PLACEMENTS:
                    self._known = False
                    return {}
                for host in hosts:
                    placed[host].append((job.spec, len(hosts)))
        return placed

    def _add(self, node: Node, jobs: Sequence[tuple[JobSpec, int]]) -> None:
        """Notes what these jobs hold on the node, by partition and within reservations."""
        # A suspended job gives its CPUs back, unless it only waits for its turn on them.
        jobs = [job for job in jobs if job[0].state != "suspended" or job[0].partitions[0] in self._sharing]
        is_shared = len(jobs) > 1 and any(spec.partitions[0] in self._sharing for spec, _ in jobs)
        shares, agree = _shares_of(node, jobs, is_shared)
        for (spec, nodes), cpus in zip(jobs, shares, strict=True):
            if spec.partitions[0] in self.partitions:
                self._cpus[node.name][spec.partitions[0]] += cpus
                self.estimated |= not agree and nodes > 1 and (is_shared or len(node.partitions) > 1)
            if spec.reservation in self.reservations:
                gpus = spec.resources.get("gpu", 0)
                self.in_reservations[node.name].update(cpu=cpus, gpu=_share(gpus, nodes))
                self.estimated |= nodes > 1 and (not agree or gpus % nodes > 0)

    def by_partition(self, node: Node) -> tuple[tuple[str, int], ...] | None:
        """The node's CPUs that each partition's jobs hold, or None if that is not known."""
        cpus = self._cpus.get(node.name, Counter())
        if len(node.partitions) == 1:  # then the node's own count is exact, but for CPUs that are shared
            [only] = node.partitions
            if only not in self._sharing:
                return ((only, node.allocated_cpus),)
            return ((only, max(node.allocated_cpus, cpus[only])),)
        return tuple(sorted(cpus.items())) if self._known else None


def _shares_of(node: Node, jobs: Sequence[tuple[JobSpec, int]], is_shared: bool) -> tuple[list[int], bool]:
    """The CPUs that each job has on the node, and whether the node's own count bears that out."""
    shares = [_share(spec.resources.get("cpu", 0), nodes) for spec, nodes in jobs]
    wide = [position for position, (_, nodes) in enumerate(jobs) if nodes > 1]
    surplus = sum(shares) - node.allocated_cpus
    if is_shared:
        divide = all(spec.resources.get("cpu", 0) % nodes == 0 for spec, nodes in jobs)
        return shares, divide and surplus >= 0 and max(shares) <= node.allocated_cpus
    if len(wide) == 1 and shares[wide[0]] > surplus:  # it has what the jobs of one node leave
        shares[wide[0]] -= surplus
        return shares, True
    return shares, not surplus


def _share(amount: int, nodes: int) -> int:
    """One node's share of an amount.

    Slurm gives only the sum over the nodes. Rounding up errs towards less that is idle.
    """
    return -(-amount // nodes)


def _hosts_of(host_lists: Sequence[str]) -> Iterator[str]:
    try:
        yield from expand_hosts(",".join(host_lists))
    except ValueError:
        return
