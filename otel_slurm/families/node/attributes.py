"""The attributes that the node families share."""

from collections.abc import Iterator

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.series import Key, Q
from otel_slurm.model.node_jobs import UNKNOWN, JobGpu, NodeJob

J = ("node", "job_id", "user", *Q)


def queue_of(job: NodeJob, settings: ClusterSettings) -> str:
    identity = job.identity
    user = UNKNOWN if _may_be_excluded(job, settings) else identity.user
    return settings.queue(identity.account, identity.partition, user)


def job_key(job: NodeJob, settings: ClusterSettings) -> Key:
    identity = job.identity
    return job.node, job.id, identity.user, queue_of(job, settings), identity.partition, identity.qos


def included_jobs(context: FamilyContext) -> Iterator[NodeJob]:
    """The jobs that count in the node's totals, with those that have just ended."""
    return (job for job in context.snapshot.cgroups if not _is_excluded(job, context.settings))


def included_gpus(context: FamilyContext) -> Iterator[JobGpu]:
    return (gpu for gpu in context.snapshot.gpus.of_jobs if not _is_excluded(gpu.job, context.settings))


def named_jobs(context: FamilyContext) -> Iterator[NodeJob]:
    """The jobs whose id and user may be shown."""
    return (job for job in included_jobs(context) if not _may_be_excluded(job, context.settings))


def named_gpus(context: FamilyContext) -> Iterator[JobGpu]:
    return (gpu for gpu in included_gpus(context) if not _may_be_excluded(gpu.job, context.settings))


def _is_excluded(job: NodeJob, settings: ClusterSettings) -> bool:
    return settings.excludes_pool(job.identity.partition) or settings.excludes_queue(
        _own_queue(job, settings)
    )


def _may_be_excluded(job: NodeJob, settings: ClusterSettings) -> bool:
    """Whether the job does not tell the very thing by which some jobs are excluded."""
    return (settings.pool_filter.is_set and job.identity.partition == UNKNOWN) or (
        settings.queue_filter.is_set and _own_queue(job, settings) == UNKNOWN
    )


def _own_queue(job: NodeJob, settings: ClusterSettings) -> str:
    return settings.queue(job.identity.account, job.identity.partition, job.identity.user)
