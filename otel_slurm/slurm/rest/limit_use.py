"""slurmrestd has limits without their use, so it is added up from the jobs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit, lineage
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.formats.limits import Association, parent_accounts
from otel_slurm.slurm.rest import limits
from otel_slurm.slurm.rest.replies import Envelope
from otel_slurm.support.grouping import group_by

_ENDING = ("completing", "stage_out")  # such a job no longer counts against any limit
_HOLDING = ("running", "suspended", "configuring", "resizing", "signaling", "stopped")
_NOT_IN_JOBS = ("billing", "energy", "vmem", "pages", "fs/", "ic/", "bb/")


def parse_user_limits(
    associations: Envelope, qos: Envelope, partitions: Envelope, jobs: Sequence[Job] | None
) -> Parsed[list[Limit]]:
    """Each user's own limits. Without `jobs`, no use is known, and neither are the users of a QOS."""
    members, classes = limits.parse_associations(associations), limits.parse_qos(qos)
    partition_qos = limits.parse_partition_qos(partitions)
    found = [
        *_of_associations(members.value, jobs),
        *_of_classes(classes.value, partition_qos.value, jobs or ()),
    ]
    return Parsed(found, members.shortfalls | classes.shortfalls | partition_qos.shortfalls)


def with_use_for_job(
    limit: Limit,
    own: JobSpec,
    jobs: Sequence[Job],
    associations: Sequence[Association],
    partition_qos: Mapping[str, str],
) -> Limit:
    """A limit that binds the job `own`, with the use of the jobs that share it."""
    parents = parent_accounts(associations)

    def shares_it(spec: JobSpec) -> bool:
        same_user, same_account = spec.user == own.user, spec.account == own.account
        if limit.scope == "user":
            return same_user and same_account
        if limit.scope == "account":
            return limit.owner in lineage(spec.account, parents)
        if limit.owner not in _classes_of(spec, partition_qos):
            return False
        if limit.name.endswith("PU"):
            return same_user
        return same_account if limit.name.endswith("PA") else True

    return _with_use(limit, [job for job in _counted(jobs) if shares_it(job.spec)])


def _of_associations(associations: Sequence[Association], jobs: Sequence[Job] | None) -> Iterator[Limit]:
    of_users = {(a.user, a.account, a.partition): a for a in associations if a.user}

    def association_of(job: Job) -> tuple[str, str, str]:
        for_partition = (job.spec.user, job.spec.account, job.spec.partitions[0])
        return for_partition if for_partition in of_users else (job.spec.user, job.spec.account, "")

    jobs_of = group_by(_counted(jobs or ()), association_of)
    for key, association in of_users.items():
        for limit in association.limits_of_user():
            yield limit if jobs is None else _with_use(limit, jobs_of.get(key, ()))


def _of_classes(
    classes: Mapping[str, list[Limit]], partition_qos: Mapping[str, str], jobs: Sequence[Job]
) -> Iterator[Limit]:
    per_user = {
        qos: [limit for limit in found if limit.name.endswith("PU")] for qos, found in classes.items()
    }
    jobs_of: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in _counted(jobs):
        for qos in _classes_of(job.spec, partition_qos):
            if per_user.get(qos):
                jobs_of[job.spec.user, qos].append(job)
    for (user, qos), own_jobs in jobs_of.items():
        yield from (_with_use(replace(limit, user=user), own_jobs) for limit in per_user[qos])


def _classes_of(spec: JobSpec, partition_qos: Mapping[str, str]) -> set[str]:
    """A job counts against its partition's QOS as well as its own."""
    return {*spec.qos, *(partition_qos[name] for name in spec.partitions if name in partition_qos)}


def _counted(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if not job.spec.finished and job.spec.state not in _ENDING]


def _with_use(limit: Limit, jobs: Sequence[Job]) -> Limit:
    """The use of a limit on time, or on jobs that gain priority by age, does not follow from the jobs."""
    holding = [job for job in jobs if job.spec.state in _HOLDING]
    if limit.name in ("GrpSubmitJobs", "MaxSubmitJobs", "MaxSubmitJobsPU", "MaxSubmitJobsPA"):
        return replace(limit, used=sum(job.tasks for job in jobs))
    if limit.name in ("GrpJobs", "MaxJobs", "MaxJobsPU", "MaxJobsPA"):
        return replace(limit, used=len(holding))
    if limit.name in ("GrpTRES", "MaxTRESPU", "MaxTRESPA"):
        return replace(limit, used=_held(limit, holding))
    return limit


def _held(limit: Limit, jobs: Sequence[Job]) -> int | None:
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
