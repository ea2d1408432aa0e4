"""A compute node's jobs and GPUs, without those that the settings exclude."""

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.model.node_jobs import UNKNOWN, NodeJob
from otel_slurm.model.snapshot import Snapshot


class NodeView:
    """The lists also have the jobs that have just ended.

    A job whose partition or queue is unknown may be an excluded one. It counts in the node's totals, but it
    is not among the *named* jobs, whose id and user may be shown.
    """

    def __init__(self, snapshot: Snapshot, settings: ClusterSettings) -> None:
        self._settings = settings
        self.name = snapshot.gpus.node  # empty unless the GPUs were read
        self.gpu_states = snapshot.gpus.states
        self.jobs = [job for job in snapshot.cgroups if not self._is_excluded(job)]
        self.gpus = [gpu for gpu in snapshot.gpus.of_jobs if not self._is_excluded(gpu.job)]
        self.named_jobs = [job for job in self.jobs if not self._may_be_excluded(job)]
        self.named_gpus = [gpu for gpu in self.gpus if not self._may_be_excluded(gpu.job)]

    def queue_of(self, job: NodeJob) -> str:
        """The job's queue. Where queues are users, it is unknown for a job that may not be named."""
        user = UNKNOWN if self._may_be_excluded(job) else job.identity.user
        return self._settings.queue(job.identity.account, job.identity.partition, user)

    def _is_excluded(self, job: NodeJob) -> bool:
        settings = self._settings
        return settings.excludes_pool(job.identity.partition) or settings.excludes_queue(self._own_queue(job))

    def _may_be_excluded(self, job: NodeJob) -> bool:
        lacks_pool = self._settings.pool_filter.is_set and job.identity.partition == UNKNOWN
        return lacks_pool or (self._settings.queue_filter.is_set and self._own_queue(job) == UNKNOWN)

    def _own_queue(self, job: NodeJob) -> str:
        return self._settings.queue(job.identity.account, job.identity.partition, job.identity.user)
