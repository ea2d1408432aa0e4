"""The answer about a job. These records are also the JSON that `otel-slurm job` prints.

Times are Unix seconds, durations seconds, memory bytes. None means unknown or unlimited.
"""

from msgspec import Struct


class Ahead(Struct, kw_only=True):
    partition: str
    jobs: int | None
    complete: bool  # False if Slurm may hide some


class Room(Struct, kw_only=True):
    """What one partition has idle, beside what the job needs on each of its nodes."""

    partition: str
    needed_per_node: dict[str, int]
    most_idle: dict[str, int]  # each may be on another node
    nodes_with_room: int | None  # on which it could start; None if that could not be checked
    fits: bool | None = None  # whether the partition could start it now, were it the first in line
    unchecked: list[str] = []  # what keeps `fits` from being true or false


class Obstacle(Struct, frozen=True):
    """Something in a job's way."""

    kind: str
    text: str


class Change(Struct, kw_only=True):
    """Another request, which fits now."""

    option: str  # as sbatch takes it
    command: str | None  # that changes the waiting job
    partition: str
    starts_now: bool  # False if other jobs may take the nodes first


class UnavailableNode(Struct, kw_only=True):
    name: str
    state: str
    reason: str


class HoldingLimit(Struct, frozen=True, kw_only=True):
    scope: str
    owner: str
    name: str
    resource: str
    value: float
    used: float | None
    requested: float | None


class Awaited(Struct, kw_only=True):
    """A job that this one depends on."""

    type: str
    id: str | None
    delay: int
    failed: bool
    states: dict[str, int] | None  # its tasks by state


class AwaitedLicense(Struct, kw_only=True):
    name: str
    requested: int
    free: int | None
    total: int | None


class Waiting(Struct, kw_only=True):
    reason: str
    reason_text: str
    cause: str
    explanation: str
    earliest_start: int | None = None
    expected_start: int | None = None
    ahead: list[Ahead] = []
    room: list[Room] = []
    unavailable_nodes: list[UnavailableNode] = []
    limits: list[HoldingLimit] = []
    dependencies: list[Awaited] = []
    any_dependency_suffices: bool = False
    licenses: list[AwaitedLicense] = []
    requeued: str | None = None  # why, if it has been
    obstacles: list[Obstacle] = []  # the first cause first
    changes: list[Change] = []


class GpuUse(Struct, kw_only=True):
    """What a node agent measured of one GPU."""

    node: str
    uuid: str
    utilization: float  # the mean, from 0 to 1
    measured: int  # for so long
    idle: bool


class RunReport(Struct, kw_only=True):
    state: str
    nodes: str
    start: int | None
    end: int | None
    elapsed: int | None
    time_limit: int | None
    resources: dict[str, int]
    exit_code: int | None = None
    signal: int | None = None
    failed_node: str | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    memory: int | None = None  # in use now, by a run that goes on
    waited: int | None = None  # from eligible to started
    cancelled_by: str | None = None
    meaning: str | None = None  # of how it ended
    peak_node_memory: int | None = None  # an upper bound for its fullest node
    memory_per: str | None = None  # what its memory option was for: cpu, gpu or node
    memory_without_cache: int | None = None  # the peak of its fullest node, from the node agents
    gpu_utilization_peak: int | None = None  # in percent of one GPU
    gpu_memory_peak: int | None = None
    gpu_utilization: float | None = None  # the mean of `gpus`
    gpus: list[GpuUse] = []
    advice: list[str] = []


class JobReport(Struct, kw_only=True):
    """A job, a task or component of one, or the tasks of an array that have not started."""

    id: str
    job_id: int
    tasks: int
    name: str | None
    state: str
    user: str
    account: str
    partitions: list[str]
    qos: list[str]
    submit: int | None
    time_limit: int | None
    resources: dict[str, int]
    output: str | None = None
    cancelled_by: str | None = None
    waited: int | None = None  # of a job that ended without a run
    note: str | None = None  # why its state is not known
    waiting: Waiting | None = None
    runs: list[RunReport] = []


class Report(Struct, kw_only=True):
    id: str
    time: int
    jobs: list[JobReport]
    unknown: dict[str, str]  # why, for each part that could not be read
