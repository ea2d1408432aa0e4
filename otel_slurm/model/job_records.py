"""What is read about one job, beyond what the metrics need of every job."""

from typing import NamedTuple

from msgspec import Struct

from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run


class JobId(NamedTuple):
    """An id as users write it: 12, an array's task 12_3, or a heterogeneous job's component 12+1."""

    number: int
    task: int | None = None
    component: int | None = None

    def __str__(self) -> str:
        if self.task is not None:
            return f"{self.number}_{self.task}"
        return str(self.number) if self.component is None else f"{self.number}+{self.component}"


class Identity(NamedTuple):
    """All that a job goes by."""

    id: int
    array_id: int | None = None
    array_tasks: str = ""  # such as 3, or 0-99%10 for the tasks that have not started
    leader: int | None = None  # the first component of a heterogeneous job
    name: str | None = None

    def __str__(self) -> str:
        """The id as squeue shows it."""
        if self.array_tasks:
            tasks = self.array_tasks
            return f"{self.array_id}_{tasks if tasks.isdigit() else f'[{tasks}]'}"
        return str(JobId(self.leader, component=self.id - self.leader) if self.leader else self.id)


class JobRecord(Struct, frozen=True, kw_only=True):
    """One record of the controller. A recording lacks the fields that have a default."""

    job: Job
    identity: Identity
    uid: int | None
    reason_text: str  # Slurm's own words, which may hold details
    priority: int | None = None
    dependency: str | None = None
    output: str | None = None


class PendingJob(NamedTuple):
    """A pending job, with just enough to place it in the queue."""

    id: int
    tasks: int
    partitions: tuple[str, ...]
    reason: str
    cause: str
    priority: int | None
    submit: int | None
    reservation: str = ""


class PendingJobs(NamedTuple):
    jobs: list[PendingJob]
    complete: bool  # False if PrivateData may hide other users' jobs


class RunningUse(NamedTuple):
    cpu_time: float | None
    memory: int | None


class PastRun(NamedTuple):
    """A run as accounting has it, with what it knows of the job. A record that is open has no end."""

    identity: Identity
    run: Run
    output: str | None = None
    memory_per: str = ""  # "cpu", "gpu" or "node"
