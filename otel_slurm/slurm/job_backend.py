"""A backend that also answers questions about one job.

A recording answers each query with its reply for the whole cluster, so an answer may hold other jobs too.
"""

from collections.abc import Mapping
from typing import Protocol

from otel_slurm.model.job_records import JobId, JobRecord, PastRun, PendingJobs, RunningUse
from otel_slurm.model.scheduling import Bounds, JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.backend import Backend, Parsed, PollContext
from otel_slurm.support.errors import NotOffered

FIRST_FEDERATED_ID = 2**26  # the higher bits name the cluster on which a job was submitted
NO_SUCH_JOB = "Invalid job id specified"  # also Slurm's answer for a job that PrivateData hides


class OnAnotherCluster(NotOffered):
    def __init__(self, active: str | None) -> None:
        where = f"cluster {active}" if active and active != "NA" else "another cluster"
        super().__init__(f"it went to {where} of the federation; ask there")


class JobBackend(Backend, Protocol):
    """Each query raises SourceError or NotOffered."""

    def records(self, number: int, poll: PollContext) -> Parsed[list[JobRecord]]:
        """What the controller holds under this id: all tasks of an array, all components of a job.

        Raises OnAnotherCluster for a job that it has handed to a sibling in its federation.
        """

    def options(self, number: int, names: Mapping[int, str], poll: PollContext) -> dict[int, JobOptions]:
        """Those of the same records, by job id. `names` has the name of each."""

    def past_runs(self, job: JobId, poll: PollContext) -> Parsed[list[PastRun]]: ...

    def pending_jobs(self, poll: PollContext) -> PendingJobs:
        """The pending jobs."""

    def partition_rules(self, poll: PollContext) -> list[PartitionRules]: ...

    def qos_rules(self, poll: PollContext) -> dict[str, QosRules]: ...

    def scheduler_settings(self, poll: PollContext) -> SchedulerSettings: ...

    def bounds(self, record: JobRecord, pool: PartitionRules, with_use: bool, poll: PollContext) -> Bounds:
        """The limits for the job in that partition. Only `with_use` may their use cost a list of all jobs."""

    def running_use(self, job_id: int, poll: PollContext) -> RunningUse | None:
        """None if no step of the job has been measured."""
