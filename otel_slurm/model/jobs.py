"""The jobs that the controller holds."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

FINISHED_STATES = (
    "completed",
    "cancelled",
    "failed",
    "timeout",
    "node_fail",
    "preempted",
    "boot_fail",
    "deadline",
    "out_of_memory",
)
# In the order in which squeue prefers them to the base state.
JOB_FLAGS = (
    "completing",
    "stage_out",
    "configuring",
    "expediting",
    "resizing",
    "requeued",
    "requeue_fed",
    "requeue_hold",
    "special_exit",
    "stopped",
    "revoked",
    "resv_del_hold",
    "signaling",
)
JOB_STATES = ("pending", "running", "suspended", *FINISHED_STATES, *(f for f in JOB_FLAGS if f != "revoked"))
CAUSES = ("capacity", "limit", "dependency", "held", "deferred", "other")


class Placement(NamedTuple):
    """What a pending job says about its nodes."""

    nodes: int = 1  # the fewest, by Slurm's estimate
    most_nodes: int = 1  # more than that for a range such as -N2-4
    tasks: int = 1
    required: str = ""  # the host list of --nodelist
    devices_per_node: tuple[tuple[tuple[str, str], int], ...] = ()  # by GRES name and type
    memory: int | None = None  # for each `memory_per`; 0 means all of each node's
    memory_per: str = ""  # "cpu", "gpu" or "node"; empty where squeue leaves open whether CPU or node


class JobSpec(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    """What alike jobs have in common. They share one object, which compares by identity."""

    state: str
    partitions: tuple[str, ...]
    account: str
    qos: tuple[str, ...]
    user: str
    reason: str  # from a bounded set
    cause: str
    resources: Mapping[str, int]  # of one task: needed while pending, allocated afterwards
    gpus: Mapping[str, int]  # by type; sums to resources["gpu"]
    gpus_estimated: bool
    time_limit: int | None
    restarts: int
    constraints: str
    reservation: str
    billing: int = 0
    cron: bool | None = None  # whether it is a scrontab entry; None where Slurm does not say
    exit_code: int | None = None  # these two are set once it has finished
    signal: int | None = None
    sharing: str = ""  # "exclusive" if it takes whole nodes, "oversubscribe" if it may share CPUs
    placement: Placement | None = None  # while pending
    other_pools: Mapping[str, "JobSpec"] | None = None  # where it would get other resources than in its first
    mixed_reasons: bool = False  # squeue merged tasks of an array that wait for different reasons

    def in_pool(self, pool: str) -> "JobSpec":
        """The job with the resources that it would get in one of its partitions."""
        return self.other_pools.get(pool, self) if self.other_pools else self

    @property
    def finished(self) -> bool:
        return self.state in FINISHED_STATES

    @property
    def waits_for_room(self) -> bool:
        return self.state == "pending" and self.cause in ("capacity", "limit")


class Job(Struct, frozen=True, eq=False, gc=False):
    """One record of the controller. The unstarted tasks of an array share a record.

    It compares by identity. Later readings may have the same object, if nothing about the job has changed.
    """

    id: int
    spec: JobSpec
    tasks: int
    array_id: int | None
    submit: int | None
    eligible: int | None
    start: int | None  # an estimate while pending
    elapsed: int | None  # without the time spent suspended
    nodes: str  # a host list; empty if the job has not run
    end: int | None = None  # once it has finished
    array_task: int | None = None  # of a record that holds one task
    elapsed_is_age: bool = False  # Slurm gave no run time, so `elapsed` includes any time suspended

    @property
    def first_node(self) -> str:
        return re.sub(r"\[(\d+)[^\]]*\]?", r"\1", self.nodes).partition(",")[0]
