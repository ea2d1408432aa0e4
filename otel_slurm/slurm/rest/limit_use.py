"""slurmrestd has limits without their use, so it is added up from the jobs."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import BindingLimit
from otel_slurm.model.jobs import Job
from otel_slurm.model.names import ANY
from otel_slurm.slurm.formats.hostlist import expand_hosts

AnyLimit = TypeVar("AnyLimit", Limit, BindingLimit)

_ENDING = ("completing", "stage_out")  # such a job no longer counts against any limit
_HOLDING = ("running", "suspended", "configuring", "resizing", "signaling", "stopped")
_NOT_IN_JOBS = ("billing", "energy", "vmem", "pages", "fs/", "ic/", "bb/")


def counted_jobs(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if not job.spec.finished and job.spec.state not in _ENDING]


def with_use(limit: AnyLimit, jobs: Sequence[Job]) -> AnyLimit:
    """The use of a limit on time, or on jobs that gain priority by age, does not follow from the jobs."""
    holding = [job for job in jobs if job.spec.state in _HOLDING]
    if limit.name in ("GrpSubmitJobs", "MaxSubmitJobs", "MaxSubmitJobsPU", "MaxSubmitJobsPA"):
        return replace(limit, used=sum(job.tasks for job in jobs))
    if limit.name in ("GrpJobs", "MaxJobs", "MaxJobsPU", "MaxJobsPA"):
        return replace(limit, used=len(holding))
    if limit.name in ("GrpTRES", "MaxTRESPU", "MaxTRESPA"):
        return replace(limit, used=_held(limit, holding))
    return limit


def _held(limit: Limit | BindingLimit, jobs: Sequence[Job]) -> int | None:
    if ":" in limit.resource or limit.resource.startswith(_NOT_IN_JOBS):
        return None
    if limit.resource == "node":  # Slurm counts a node once, however many of the jobs share it
        try:
            return len({host for hosts in {job.nodes for job in jobs} for host in expand_hosts(hosts)})
        except ValueError:
            return None
    if limit.gpu_type != ANY:
        return sum(job.spec.gpus.get(limit.gpu_type, 0) for job in jobs)
    return sum(job.spec.resources.get(limit.resource, 0) for job in jobs)
