"""Reads limits from the accounting database. It does not know their current usage."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from otel_slurm.model.accounts import Limit
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.limits import Association, Scope, limit, limits_of_accounts
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.accounting import Tres
from otel_slurm.slurm.rest.fields import Number, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

# scontrol's name for each limit, and its place in a record.
_ACCOUNT_LIMITS = {
    "GrpJobs": "max/jobs/per/count",
    "GrpJobsAccrue": "max/jobs/per/accruing",
    "GrpSubmitJobs": "max/jobs/per/submitted",
    "GrpWall": "max/per/account/wall_clock",
    "GrpTRES": "max/tres/total",
    "GrpTRESMins": "max/tres/group/minutes",
    "GrpTRESRunMins": "max/tres/group/active",
    "MaxJobs": "max/jobs/active",
    "MaxJobsAccrue": "max/jobs/accruing",
    "MaxSubmitJobs": "max/jobs/total",
    "MaxWallPJ": "max/jobs/per/wall_clock",
    "MaxTRESPJ": "max/tres/per/job",
    "MaxTRESPN": "max/tres/per/node",
    "MaxTRESMinsPJ": "max/tres/minutes/per/job",
}
_QOS_LIMITS = {
    "GrpJobs": "limits/max/active_jobs/count",
    "GrpJobsAccrue": "limits/max/active_jobs/accruing",
    "GrpSubmitJobs": "limits/max/jobs/count",
    "GrpWall": "limits/max/wall_clock/per/qos",
    "GrpTRES": "limits/max/tres/total",
    "GrpTRESMins": "limits/max/tres/minutes/total",
    "GrpTRESRunMins": "limits/max/tres/minutes/per/qos",
    "MaxWallPJ": "limits/max/wall_clock/per/job",
    "MaxTRESPJ": "limits/max/tres/per/job",
    "MaxTRESPN": "limits/max/tres/per/node",
    "MaxTRESMinsPJ": "limits/max/tres/minutes/per/job",
    "MaxJobsPA": "limits/max/jobs/active_jobs/per/account",
    "MaxJobsPU": "limits/max/jobs/active_jobs/per/user",
    "MaxJobsAccruePA": "limits/max/accruing/per/account",
    "MaxJobsAccruePU": "limits/max/accruing/per/user",
    "MaxSubmitJobsPA": "limits/max/jobs/per/account",
    "MaxSubmitJobsPU": "limits/max/jobs/per/user",
    "MaxTRESPA": "limits/max/tres/per/account",
    "MaxTRESPU": "limits/max/tres/per/user",
    "MaxTRESRunMinsPA": "limits/max/tres/minutes/per/account",
    "MaxTRESRunMinsPU": "limits/max/tres/minutes/per/user",
}


def parse_limits(associations: Envelope, qos: Envelope) -> Parsed[list[Limit]]:
    """The limits of accounts and QOS."""
    accounts, classes = parse_associations(associations, users=False), parse_qos(qos)
    found = [*limits_of_accounts(accounts.value), *chain(*classes.value.values())]
    return Parsed(found, accounts.shortfalls | classes.shortfalls)


def parse_associations(envelope: Envelope, users: bool = True) -> Parsed[list[Association]]:
    def build(record: dict[str, Any]) -> Association | None:
        user, partition, parent = (
            str(record.get(key) or "") for key in ("user", "partition", "parent_account")
        )
        if user and not users:
            return None
        account = str(record["account"])
        return Association(
            account, user, partition, parent, list(_limits_in("account", account, record, _ACCOUNT_LIMITS))
        )

    return decode_rows(rows(envelope.associations, "associations"), dict[str, Any], build)


def parse_qos(envelope: Envelope) -> Parsed[dict[str, list[Limit]]]:
    """The limits of each QOS."""

    def build(record: dict[str, Any]) -> tuple[str, list[Limit]]:
        name = str(record["name"])
        return name, list(_limits_in("qos", name, record, _QOS_LIMITS))

    found = decode_rows(rows(envelope.old_qos or envelope.qos, "QOS"), dict[str, Any], build)
    return Parsed(dict(found.value), found.shortfalls)


def parse_partition_qos(envelope: Envelope) -> Parsed[dict[str, str]]:
    """The QOS of each partition that has one."""

    def build(record: dict[str, Any]) -> tuple[str, str] | None:
        qos = record.get("qos")  # a name in v0.0.38, and a table since
        name = qos.get("assigned") if isinstance(qos, dict) else qos
        return (str(record["name"]), str(name)) if name else None

    found = decode_rows(rows(envelope.partitions, "partitions"), dict[str, Any], build)
    return Parsed(dict(found.value), found.shortfalls)


def _limits_in(
    scope: Scope, owner: str, record: dict[str, Any], places: Mapping[str, str]
) -> Iterator[Limit]:
    for name, place in places.items():
        found: Any = record
        for key in place.split("/"):
            found = found.get(key) if isinstance(found, dict) else None
        amounts: list[tuple[str | None, Number]]
        if isinstance(found, list):
            amounts = [(tres.key, tres.count) for tres in msgspec.convert(found, list[Tres])]
        else:
            amounts = [(None, msgspec.convert(found, Number))]
        for tres, amount in amounts:
            if (value := fields.integer(amount)) is not None:
                yield limit(scope, owner, name, tres, value, None)
