"""What the two versions of cgroups have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from otel_slurm.model.node_jobs import CgroupUsage


class TaskGroup(NamedTuple):
    """The cgroup of one task, or of a whole step where Slurm makes none for tasks."""

    step: str  # such as batch, extern or 0
    path: str


@dataclass
class JobCgroup:
    node: str | None  # where Slurm puts the node's name in the path
    name: str  # the end of the path, from Slurm's own folder on
    path: str
    inode: int  # a requeued job has the same name and another inode
    job_id: str | None  # None for a folder that is named by a SLUID
    uid: int | None = None
    in_container: bool = False


class Hierarchy(Protocol):
    """Slurm's cgroups on this host, in either version."""

    nodes: set[str]  # the names of nodes in Slurm's folders, as of the last `find_jobs`

    def find_jobs(self) -> list[JobCgroup] | None:
        """Lists the jobs' cgroups. None if Slurm has no cgroups here, which differs from having no jobs."""

    def usage(self, job: JobCgroup, earlier: CgroupUsage | None = None) -> CgroupUsage | None:
        """Reads what a job has used. None if it has no processes, as when Slurm left its cgroup behind.

        What only a reading needs, such as the limits, may be taken from `earlier`.
        """

    def task_groups(self, job: JobCgroup) -> Iterator[TaskGroup]: ...

    def is_suspended(self, job: JobCgroup) -> bool:
        """Whether Slurm has frozen the job's steps."""

    def soft_memory_limit(self, job: JobCgroup) -> int | None: ...

    def missing_controllers(self) -> dict[str, str]:
        """A shortfall and its remedy for each controller that the last `find_jobs` found missing."""


def split_memory(total: int | None, *reclaimable: int | None) -> tuple[int | None, int | None]:
    """Splits a cgroup's memory into what is in use and the cache.

    Files in tmpfs are not on the kernel's file lists, so they count as in use.
    """
    if total is None or reclaimable[0] is None:
        return None, None
    cache = min(total, sum(filter(None, reclaimable)))  # the two files are read a moment apart
    return total - cache, cache
