"""Users' own limits from the accounting database. It does not know their use, so the jobs are counted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from otel_slurm.model.accounts import Limit, UserLimit
from otel_slurm.model.jobs import Job
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.rest.fields import decode_rows
from otel_slurm.slurm.rest.limit_use import counted_jobs, with_use
from otel_slurm.slurm.rest.limits import ACCOUNT_LIMITS, QOS_LIMITS, limits_in
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.grouping import group_by

_PER_USER = {name: place for name, place in QOS_LIMITS.items() if name.endswith("PU")}


def parse_user_limits(
    associations: Envelope, qos: Envelope, partitions: Envelope, jobs: Sequence[Job] | None
) -> Parsed[list[UserLimit]]:
    """Without `jobs`, no use is known, and neither are the users of a QOS."""
    users = decode_rows(rows(associations.associations, "associations"), dict[str, Any], _association)
    classes = decode_rows(rows(qos.old_qos or qos.qos, "QOS"), dict[str, Any], _qos)
    pools = decode_rows(rows(partitions.partitions, "partitions"), dict[str, Any], _partition_qos)
    counted = counted_jobs(jobs or ())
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
            yield UserLimit(user, partition, with_use(limit, own_jobs) if use_is_known else limit)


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
        yield from (UserLimit(user, None, with_use(limit, own_jobs)) for limit in limits[qos])
