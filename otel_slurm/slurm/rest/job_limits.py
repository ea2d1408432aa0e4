"""Reads the limits that bind one job. slurmrestd lacks their use, so it is added up from the jobs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from otel_slurm.model.job_records import BindingLimit
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.slurm.formats.binding_limits import Association, binding, lineage
from otel_slurm.slurm.rest import limits
from otel_slurm.slurm.rest.fields import decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

_HOLDING_STATES = ("running", "suspended", "configuring")
_ON_RUNNING_JOBS = ("GrpJobs", "MaxJobs", "MaxJobsPU", "MaxJobsPA", "GrpTRES", "MaxTRESPU", "MaxTRESPA")
# Slurm counts a node that jobs share once, and a job's record does not have the others.
_NOT_A_SUM = ("node", "billing", "energy")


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
    """Adds up the running jobs that count against the limits of the job `own`."""

    def __init__(
        self,
        own: JobSpec,
        jobs: Sequence[Job],
        associations: Sequence[Association],
        partition_qos: Mapping[str, str],
    ) -> None:
        self._own = own
        self._running = [job.spec for job in jobs if job.spec.state in _HOLDING_STATES]
        self._parents = {a.account: a.parent for a in associations if not a.user}
        self._partition_qos = partition_qos

    def with_use(self, limit: BindingLimit) -> BindingLimit:
        if limit.name not in _ON_RUNNING_JOBS or limit.resource in _NOT_A_SUM:
            return limit
        counted = [spec for spec in self._running if self._counts_against(limit, spec)]
        return replace(limit, used=sum(_amount(limit, spec) for spec in counted))

    def _counts_against(self, limit: BindingLimit, spec: JobSpec) -> bool:
        same_user, same_account = spec.user == self._own.user, spec.account == self._own.account
        if limit.scope == "user":
            return same_user and same_account
        if limit.scope == "account":
            return limit.owner in lineage(spec.account, self._parents)
        if limit.owner not in (*spec.qos, self._partition_qos.get(spec.partitions[0])):
            return False
        if limit.name.endswith("PU"):
            return same_user
        return same_account if limit.name.endswith("PA") else True


def _amount(limit: BindingLimit, spec: JobSpec) -> int:
    if limit.resource == "job":
        return 1
    return (
        spec.resources.get(limit.resource, 0) if limit.gpu_type == ANY else spec.gpus.get(limit.gpu_type, 0)
    )
