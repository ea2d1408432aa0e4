"""Reads the limits that bind one job, and picks the jobs that count against each."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from otel_slurm.model.job_records import BindingLimit
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.slurm.formats.binding_limits import Association, binding, lineage
from otel_slurm.slurm.rest import limit_use, limits
from otel_slurm.slurm.rest.fields import decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows


def parse_associations(envelope: Envelope) -> list[Association]:
    def build(record: dict[str, Any]) -> Association:
        account, user, partition, parent = (
            str(record.get(key) or "") for key in ("account", "user", "partition", "parent_account")
        )
        found = list(limits.limits_in("account", account, record, limits.ACCOUNT_LIMITS))
        return Association(account, user, partition, parent, found)

    return decode_rows(rows(envelope.associations, "associations"), dict[str, Any], build).value


def parse_qos_limits(envelope: Envelope, names: Collection[str]) -> list[BindingLimit]:
    found = limits.parse_limits(Envelope(associations=[]), envelope).value
    return [binding("qos", limit.owner, limit) for limit in found if limit.owner in names]


def parse_partition_qos(envelope: Envelope) -> dict[str, str]:
    def build(record: dict[str, Any]) -> tuple[str, str] | None:
        qos = record.get("qos")  # the name itself in v0.0.38
        name = qos.get("assigned") if isinstance(qos, dict) else qos
        return (str(record["name"]), str(name)) if name else None

    return dict(decode_rows(rows(envelope.partitions, "partitions"), dict[str, Any], build).value)


class UseCounter:
    """Adds up the jobs that count against the limits of the job `own`."""

    def __init__(
        self,
        own: JobSpec,
        jobs: Sequence[Job],
        associations: Sequence[Association],
        partition_qos: Mapping[str, str],
    ) -> None:
        self._own = own
        self._jobs = limit_use.counted_jobs(jobs)
        self._parents = {a.account: a.parent for a in associations if not a.user}
        self._partition_qos = partition_qos

    def with_use(self, limit: BindingLimit) -> BindingLimit:
        jobs = [job for job in self._jobs if self._counts_against(limit, job.spec)]
        return limit_use.with_use(limit, jobs)

    def _counts_against(self, limit: BindingLimit, spec: JobSpec) -> bool:
        same_user, same_account = spec.user == self._own.user, spec.account == self._own.account
        if limit.scope == "user":
            return same_user and same_account
        if limit.scope == "account":
            return limit.owner in lineage(spec.account, self._parents)
        if limit.owner not in (*spec.qos, *map(self._partition_qos.get, spec.partitions)):
            return False
        if limit.name.endswith("PU"):
            return same_user
        return same_account if limit.name.endswith("PA") else True
