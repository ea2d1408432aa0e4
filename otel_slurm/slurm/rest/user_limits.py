"""Users' own limits from the accounting database. It does not know their use, so the jobs are counted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit, UserLimit
from otel_slurm.model.jobs import Job
from otel_slurm.model.names import ANY
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.rest.fields import decode_rows
from otel_slurm.slurm.rest.limits import ACCOUNT_LIMITS, QOS_LIMITS, limits_in
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.grouping import group_by

_PER_USER = {name: place for name, place in QOS_LIMITS.items() if name.endswith("PU")}
_ENDING = ("completing", "stage_out")  # such a job no longer counts against any limit
_HOLDING = ("running", "suspended", "configuring", "resizing", "signaling", "stopped")
_NOT_IN_JOBS = ("billing", "energy", "vmem", "pages", "fs/", "ic/", "bb/")


def parse_user_limits(
    associations: Envelope, qos: Envelope, partitions: Envelope, jobs: Sequence[Job] | None
) -> Parsed[list[UserLimit]]:
    """Without `jobs`, no use is known, and neither are the users of a QOS."""
    users = decode_rows(rows(associations.associations, "associations"), dict[str, Any], _association)
    classes = decode_rows(rows(qos.old_qos or qos.qos, "QOS"), dict[str, Any], _qos)
    pools = decode_rows(rows(partitions.partitions, "partitions"), dict[str, Any], _partition_qos)
    counted = [job for job in jobs or () if not job.spec.finished and job.spec.state not in _ENDING]
    found = [
        *_of_associations(dict(users.value), counted, jobs is not None),
        *_of_classes(dict(classes.value), dict(pools.value), counted),
    ]
    return Parsed(found, users.shortfalls | classes.shortfalls | pools.shortfalls)


_Association = tuple[str, str, str | None]  # user, account and partition


def _association(record: dict[str, Any]) -> tuple[_Association, list[Limit]] | None:
    if not record.get("user"):
        return None
    account, partition = str(record["account"]), str(record.get("partition") or "") or None
    limits = list(limits_in("account", account, record, ACCOUNT_LIMITS))
    return (str(record["user"]), account, partition), limits


def _qos(record: dict[str, Any]) -> tuple[str, list[Limit]]:
    return str(record["name"]), list(limits_in("qos", record["name"], record, _PER_USER))


def _partition_qos(record: dict[str, Any]) -> tuple[str, str]:
    qos = record.get("qos")  # a name in v0.0.38, and a table since
    return str(record["name"]), str((qos.get("assigned") if isinstance(qos, dict) else qos) or "")


def _of_associations(
    limits: Mapping[_Association, list[Limit]], jobs: Sequence[Job], use_is_known: bool
) -> Iterator[UserLimit]:
    def association_of(job: Job) -> _Association:
        for_partition = (job.spec.user, job.spec.account, job.spec.partitions[0])
        return for_partition if for_partition in limits else (job.spec.user, job.spec.account, None)

    jobs_of = group_by(jobs, association_of)
    for (user, account, partition), own_limits in limits.items():
        own_jobs = jobs_of.get((user, account, partition), ())
        for limit in own_limits:
            yield UserLimit(user, partition, _with_use(limit, own_jobs) if use_is_known else limit)


def _of_classes(
    limits: Mapping[str, list[Limit]], qos_of_pool: Mapping[str, str], jobs: Sequence[Job]
) -> Iterator[UserLimit]:
    jobs_of: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        # A job counts against its partition's QOS as well as its own.
        for qos in {*job.spec.qos, *(qos_of_pool.get(pool, "") for pool in job.spec.partitions)}:
            if limits.get(qos):
                jobs_of[job.spec.user, qos].append(job)
    for (user, qos), own_jobs in jobs_of.items():
        yield from (UserLimit(user, None, _with_use(limit, own_jobs)) for limit in limits[qos])


def _with_use(limit: Limit, jobs: Sequence[Job]) -> Limit:
    """The use of a limit on time, or on jobs that gain priority by age, does not follow from the jobs."""
    holding = [job for job in jobs if job.spec.state in _HOLDING]
    if limit.name in ("GrpSubmitJobs", "MaxSubmitJobs", "MaxSubmitJobsPU"):
        return replace(limit, used=sum(job.tasks for job in jobs))
    if limit.name in ("GrpJobs", "MaxJobs", "MaxJobsPU"):
        return replace(limit, used=len(holding))
    if limit.name in ("GrpTRES", "MaxTRESPU"):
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
