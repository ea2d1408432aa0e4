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
    nodes_with_room: int


class UnavailableNode(Struct, kw_only=True):
    name: str
    state: str
    reason: str


class HoldingLimit(Struct, kw_only=True):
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
    waiting: Waiting | None = None
    runs: list[RunReport] = []


class Report(Struct, kw_only=True):
    id: str
    time: int
    jobs: list[JobReport]
    unknown: dict[str, str]  # why, for each part that could not be read
