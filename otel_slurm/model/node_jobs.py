"""What a compute node knows of the jobs that run on it."""

from msgspec import Struct

UNKNOWN = "(unknown)"  # an account, partition, QOS or user that no process of the job tells


class JobIdentity(Struct, frozen=True):
    """What a job's tasks tell of it. Except for the user, this is text that the user can change."""

    user: str = UNKNOWN
    account: str = UNKNOWN
    partition: str = UNKNOWN
    qos: str = UNKNOWN
    cpus: int | None = None
    gpus: tuple[tuple[int, str | None], ...] = ()  # Slurm's index, and the UUID where Slurm gives that too
    shares_gpus: bool = False  # it has shards or MPS, not whole GPUs


class CgroupUsage(Struct, frozen=True, kw_only=True):
    cpu_time: float | None = None
    cpuset_size: int | None = None
    memory: int | None = None  # without the cache
    cache: int | None = None
    memory_peak: int | None = None
    memory_limit: int | None = None
    oom_kills: int | None = None


class NodeJob(Struct, frozen=True):
    node: str
    id: str
    cgroup: str  # the end of its cgroup's path, from Slurm's own folder on
    run: int  # differs between the runs of a requeued job
    identity: JobIdentity
    usage: CgroupUsage
    cpus_held: int | None
    cpus_busy: float | None  # since the previous reading


class JobGpu(Struct, frozen=True, kw_only=True):
    """One GPU or MIG instance of one job. A figure that is not this job's alone is None."""

    job: NodeJob
    uuid: str
    index: int | None  # Slurm's
    type: str
    utilization: float | None = None  # 0 to 1
    memory: int | None = None
    energy: float | None = None  # joules, since the agent first saw the job on it
