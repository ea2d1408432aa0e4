"""What a compute node knows of the jobs that run on it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

RunKey = tuple[str, str, int]  # the node, the job's id and its run
GpuState = Literal["busy", "idle", "unknown"]

UNKNOWN = "(unknown)"  # an account, partition, QOS or user that neither the prolog nor a task tells


class JobIdentity(Struct, frozen=True):
    """Whose job it is. What comes from its tasks, and not from the prolog, the user can change."""

    user: str = UNKNOWN
    account: str = UNKNOWN
    partition: str = UNKNOWN
    qos: str = UNKNOWN
    cpus: int | None = None
    gpus: tuple[tuple[int, str | None], ...] = ()  # Slurm's index, and the UUID where Slurm gives that too
    shares_gpus: bool = False  # it has shards or MPS, not whole GPUs
    knows_all_gpus: bool = False  # no process of it may rightly use another


class CgroupUsage(Struct, frozen=True, kw_only=True):
    cpu_time: float | None = None
    cpuset_size: int | None = None
    memory: int | None = None  # without the cache
    cache: int | None = None
    memory_peak: int | None = None
    memory_limit: int | None = None
    oom_kills: int | None = None


class JobEnd(Struct, frozen=True):
    time: float  # on this host's clock
    run_seconds: float | None  # without time suspended
    unseen_seconds: float  # of its life, that lie outside the agent's samples


class NodeJob(Struct, frozen=True):
    node: str
    id: str
    cgroup: str  # the end of its cgroup's path, from Slurm's own folder on
    run: int  # differs between the runs of a requeued job
    identity: JobIdentity
    usage: CgroupUsage
    cpus_held: int | None
    cpus_busy: float | None = None  # since the previous reading
    folders: tuple[str, ...] = ()  # the paths of its cgroups
    suspended: bool = False
    in_container: bool = False  # as its slurmd is
    memory_held: int | None = None  # what Slurm allocated, which its limit may exceed
    memory_peak: int | None = None  # the largest sample, without the cache
    end: JobEnd | None = None  # in the one reading that has its final values
    is_rerun: bool = False  # the same reading has the end of this job's earlier run

    @property
    def key(self) -> RunKey:
        return self.node, self.id, self.run


class JobGpu(Struct, frozen=True, kw_only=True):
    """One GPU or MIG instance of one job. A figure that is not this job's alone is None."""

    job: NodeJob
    uuid: str
    index: int | None  # Slurm's
    type: str
    has_processes: bool = False
    utilization: float | None = None  # 0 to 1; in a reading, the mean since the one before
    memory: int | None = None
    # In a reading, these count from when the agent first saw the job on it.
    energy: float | None = None  # joules
    memory_peak: int | None = None
    busy_time: float | None = None
    measured_time: float | None = None


class NodeGpus(Struct, frozen=True):
    node: str = ""
    of_jobs: Sequence[JobGpu] = ()
    states: Mapping[GpuState, int] = {}  # of all that Slurm schedules
    without_persistence: int = 0  # GPUs whose persistence mode is off
