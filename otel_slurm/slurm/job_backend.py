"""A backend that also answers questions about one job.

A recording answers each query with its reply for the whole cluster, so an answer may hold other jobs too.
"""

from collections.abc import Sequence
from typing import Protocol

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import JobId, JobRecord, PastRun, Queue, RunningUse
from otel_slurm.slurm.backend import Backend, PollContext

NO_SUCH_JOB = "Invalid job id specified"  # also Slurm's answer for a job that PrivateData hides


class JobBackend(Backend, Protocol):
    """Each query raises SourceError or NotOffered."""

    def records(self, number: int, poll: PollContext) -> list[JobRecord]:
        """What the controller holds under this id: all tasks of an array, all components of a job."""

    def past_runs(self, job: JobId, poll: PollContext) -> list[PastRun]: ...

    def queue(self, partitions: Sequence[str], poll: PollContext) -> Queue:
        """The pending jobs of these partitions."""

    def binding_limits(self, record: JobRecord, poll: PollContext) -> list[Limit]: ...

    def running_use(self, job_id: int, poll: PollContext) -> RunningUse | None:
        """None if no step of the job has been measured."""
