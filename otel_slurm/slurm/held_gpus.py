"""Adds to the jobs what only their nodes tell about the GPUs that they hold."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.model.nodes import Gres
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.gres import SLICES
from otel_slurm.slurm.formats.hostlist import iter_hosts

_UNKNOWN_TYPE = (
    "a job holds GPUs on nodes with several types, and squeue does not say which, so they count as `any`; "
    "add each gres/gpu:TYPE to AccountingStorageTRES"
)


def with_held_gpus(snapshot: Snapshot) -> Parsed[Sequence[Job]]:
    """The snapshot's jobs, with the types of their GPUs, and with the GPUs that came with whole nodes."""
    untracked = snapshot.config.tracks_gpus is False
    unsure = [
        job
        for job in snapshot.jobs
        if job.nodes and (ANY in job.spec.gpus or (untracked and _has_whole_nodes(job.spec)))
    ]
    if not unsure:
        return Parsed(snapshot.jobs)
    devices = {node.name: [gres for gres in node.gres if gres.name == "gpu"] for node in snapshot.nodes}
    neighbours = _jobs_on_mixed_nodes(snapshot.jobs, devices)
    specs: dict[tuple[object, ...], JobSpec] = {}
    mended: dict[Job, Job] = {}
    shortfalls = {}
    for job in unsure:
        try:
            on_nodes = [gres for host in iter_hosts(job.nodes, len(devices)) for gres in devices[host]]
        except (ValueError, KeyError):
            continue
        gpus = _held(job.spec, on_nodes, neighbours.get(job.nodes, [job.spec]))
        if gpus is None and not job.spec.finished:
            shortfalls["gpu_type_unknown"] = _UNKNOWN_TYPE
        if gpus and gpus != job.spec.gpus:
            if (key := (job.spec, *gpus.items())) not in specs:
                resources = {**job.spec.resources, "gpu": sum(gpus.values())}
                specs[key] = replace(job.spec, resources=resources, gpus=gpus)
            mended[job] = replace(job, spec=specs[key])
    return Parsed([mended.get(job, job) for job in snapshot.jobs], shortfalls)


def _has_whole_nodes(spec: JobSpec) -> bool:
    return spec.sharing == "exclusive" and not spec.resources.keys() & SLICES


def _jobs_on_mixed_nodes(jobs: Sequence[Job], devices: Mapping[str, list[Gres]]) -> dict[str, list[JobSpec]]:
    """For each node with several types of GPU, the jobs that hold GPUs there and have no other node."""
    found: dict[str, list[JobSpec]] = {name: [] for name, gpus in devices.items() if len(gpus) > 1}
    for job in jobs if found else ():
        if job.nodes in found and job.spec.gpus and not job.spec.finished:
            found[job.nodes].append(job.spec)
    return found


def _held(spec: JobSpec, on_nodes: Sequence[Gres], holders: Sequence[JobSpec]) -> dict[str, int] | None:
    """A job's GPUs by type; None if its nodes do not tell. `holders` have the same nodes, and include it."""
    totals: Counter[str] = Counter()
    unexplained: Counter[str] = Counter()
    for gres in on_nodes:
        totals[gres.type] += gres.total
        unexplained[gres.type] += gres.used
    if _has_whole_nodes(spec) and (
        spec.gpus_estimated or spec.resources.get("gpu", 0) in (0, totals.total())
    ):
        return dict(totals)
    known = Counter({kind: number for kind, number in spec.gpus.items() if kind != ANY})
    if len(totals) < 2 or ANY not in spec.gpus:
        return dict(known + Counter({next(iter(totals), ANY): spec.gpus.get(ANY, 0)}))
    for holder in holders:
        unexplained.subtract({kind: number for kind, number in holder.gpus.items() if kind != ANY})
    untyped = [holder.gpus[ANY] for holder in holders if ANY in holder.gpus]
    unexplained = +unexplained
    # Jobs and nodes are read a moment apart, and other jobs may reach in, so the sums must agree.
    if spec.finished or unexplained.total() != sum(untyped):
        return None
    if len(untyped) == 1:
        return dict(known + unexplained)
    return (
        dict(known + Counter(dict.fromkeys(unexplained, spec.gpus[ANY]))) if len(unexplained) == 1 else None
    )
