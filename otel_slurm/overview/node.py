"""A compute node at a glance: what each job holds, and what it uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.overview.rows import Rows, first_rows
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cluster import ClusterView


class Use(NamedTuple):
    """What is used of what is held. None means that it is not known."""

    used: float | None
    held: float | None


class JobUse(NamedTuple):
    id: str
    user: str
    account: str
    partition: str
    cpus: Use
    memory: Use
    gpus: Sequence[float | None]  # how busy each is, from 0 to 1


class NodeOverview(NamedTuple):
    name: str
    cluster: str
    job_count: int | None  # None if the jobs could not be read
    cpus: Use  # of all jobs, like the next two
    memory: Use
    gpus: Use
    jobs: Rows[JobUse]


def node_overview(view: ClusterView, node: str, most_jobs: int | None = None) -> NodeOverview:
    """Lists the jobs by id. Of more than `most_jobs`, it keeps those that hold the most GPUs and CPUs."""
    gpus = group_by(view.this_node.gpus, lambda gpu: gpu.job.key)
    uses = {job.key: _use(job, gpus.get(job.key, ())) for job in view.this_node.jobs if not job.end}
    named = [uses[job.key] for job in view.this_node.named_jobs if not job.end]
    named.sort(key=lambda job: (len(job.gpus), job.cpus.held or 0), reverse=True)
    named[:most_jobs] = sorted(named[:most_jobs], key=lambda job: (len(job.id), job.id))
    shared = {job.key for job in view.this_node.jobs if job.identity.shares_gpus}
    whole_gpus = (Use(busy, 1) for key, job in uses.items() if key not in shared for busy in job.gpus)
    return NodeOverview(
        name=node,
        cluster=view.cluster,
        job_count=len(uses) if view.has("cgroups") else None,
        cpus=_sum(job.cpus for job in uses.values()),
        memory=_sum(job.memory for job in uses.values()),
        gpus=_sum(whole_gpus),
        jobs=first_rows(named, most_jobs, lambda job: job),
    )


def _use(job: NodeJob, gpus: Sequence[JobGpu]) -> JobUse:
    identity = job.identity
    unmeasured = [None] * (len(identity.gpus) - len(gpus))
    return JobUse(
        job.id,
        identity.user,
        identity.account,
        identity.partition,
        Use(job.cpus_busy, job.cpus_held),
        Use(job.usage.memory, job.memory_held),
        [*(gpu.utilization for gpu in gpus), *unmeasured],
    )


def _sum(uses: Iterable[Use]) -> Use:
    """A sum is unknown if any of its parts is."""
    total = Use(0, 0)
    for use in uses:
        total = Use(*(None if a is None or b is None else a + b for a, b in zip(total, use, strict=True)))
    return total
