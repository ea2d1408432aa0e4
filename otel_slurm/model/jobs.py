"""The jobs that the controller holds."""

import re
from collections.abc import Mapping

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


class JobSpec(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    """What alike jobs have in common. They share one object, which compares by identity."""

    state: str
    partitions: tuple[str, ...]
    account: str
    qos: tuple[str, ...]
    user: str
    reason: str  # from a bounded set
    cause: str
    resources: Mapping[str, int]  # of one task: requested while pending, allocated afterwards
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

    @property
    def finished(self) -> bool:
        return self.state in FINISHED_STATES

    @property
    def waits_for_room(self) -> bool:
        return self.state == "pending" and self.cause in ("capacity", "limit")


class Job(Struct, eq=False, gc=False):
    """One record of the controller. The unstarted tasks of an array share a record.

    It compares by identity. Later readings may have the same object, with only `elapsed` changed.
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

    @property
    def first_node(self) -> str:
        return re.sub(r"\[(\d+)[^\]]*\]?", r"\1", self.nodes).partition(",")[0]
