"""The attributes that the node families share."""

from collections.abc import Iterator

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.spec import Key, Q
from otel_slurm.model.node_jobs import JobGpu, NodeJob

J = ("node", "job_id", "user", *Q)


def queue_of(job: NodeJob, settings: ClusterSettings) -> str:
    return settings.queue(job.identity.account, job.identity.partition, job.identity.user)


def job_key(job: NodeJob, settings: ClusterSettings) -> Key:
    identity = job.identity
    return job.node, job.id, identity.user, queue_of(job, settings), identity.partition, identity.qos


def included_jobs(context: FamilyContext) -> Iterator[NodeJob]:
    return (job for job in context.snapshot.cgroups if not _is_excluded(job, context.settings))


def included_gpus(context: FamilyContext) -> Iterator[JobGpu]:
    return (gpu for gpu in context.snapshot.gpus if not _is_excluded(gpu.job, context.settings))


def _is_excluded(job: NodeJob, settings: ClusterSettings) -> bool:
    return settings.excludes_pool(job.identity.partition) or settings.excludes_queue(queue_of(job, settings))
