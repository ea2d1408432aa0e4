"""Reads limits from the accounting database. It does not know their current usage."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from otel_slurm.model.accounts import Limit
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.limits import Scope, limit
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.accounting import Tres
from otel_slurm.slurm.rest.fields import Number, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

# scontrol's name for each limit, and its place in a record.
ACCOUNT_LIMITS = {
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
QOS_LIMITS = {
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
    def of_account(record: dict[str, Any]) -> list[Limit]:
        return (
            []
            if record.get("user")
            else list(limits_in("account", record["account"], record, ACCOUNT_LIMITS))
        )

    def of_qos(record: dict[str, Any]) -> list[Limit]:
        return list(limits_in("qos", record["name"], record, QOS_LIMITS))

    accounts = decode_rows(rows(associations.associations, "associations"), dict[str, Any], of_account)
    classes = decode_rows(rows(qos.old_qos or qos.qos, "QOS"), dict[str, Any], of_qos)
    found = [item for record in (*accounts.value, *classes.value) for item in record]
    return Parsed(found, accounts.shortfalls | classes.shortfalls)


def limits_in(
    scope: Scope, owner: object, record: dict[str, Any], places: Mapping[str, str]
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
                yield limit(scope, str(owner), name, tres, value, None)
