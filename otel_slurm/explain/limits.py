"""Finds the limits behind a reason such as AssocGrpCpuLimit."""

import re
from collections.abc import Sequence

from otel_slurm.explain import words
from otel_slurm.explain.report import HoldingLimit
from otel_slurm.model.accounts import Limit
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.names import ANY

# What a reason says after Assoc or QOS, and scontrol's name for that limit. The first match counts.
_LIMIT_NAMES = (
    (r"GrpJobs", "GrpJobs"),
    (r"GrpSubmitJobs", "GrpSubmitJobs"),
    (r"GrpWall", "GrpWall"),
    (r"Grp.*RunMinutes", "GrpTRESRunMins"),
    (r"Grp.*Minutes", "GrpTRESMins"),
    (r"Grp", "GrpTRES"),
    (r"MaxWall", "MaxWallPJ"),
    (r"MaxJobsPerUser", "MaxJobsPU"),
    (r"MaxJobsPerAccount", "MaxJobsPA"),
    (r"MaxJobs", "MaxJobs"),
    (r"MaxSubmitJobs?PerUser", "MaxSubmitJobsPU"),
    (r"MaxSubmitJobs?PerAccount", "MaxSubmitJobsPA"),
    (r"MaxSubmitJob", "MaxSubmitJobs"),
    (r"Max.*RunMinsPerUser", "MaxTRESRunMinsPU"),
    (r"Max.*RunMinsPerAccount", "MaxTRESRunMinsPA"),
    (r"Max.*MinutesPerJob", "MaxTRESMinsPJ"),
    (r"Max.*PerJob", "MaxTRESPJ"),
    (r"Max.*PerNode", "MaxTRESPN"),
    (r"Max.*PerUser", "MaxTRESPU"),
    (r"Max.*PerAccount", "MaxTRESPA"),
)
_NAMED_RESOURCES = {"cpu": "cpu", "mem": "memory", "node": "node", "billing": "billing", "energy": "energy"}


def names_a_limit(reason: str) -> bool:
    """Whether it is a limit of a user, an account or a QOS."""
    return reason.startswith(("Assoc", "QOS")) or reason.endswith(("PerUser", "PerAccount"))


def holding_limits(spec: JobSpec, limits: Sequence[Limit]) -> list[HoldingLimit]:
    """The limits of the reason's kind that the job would exceed. If none is seen to be, all of that kind."""
    scopes = ("user", "account") if spec.reason.startswith("Assoc") else ("qos",)
    kind = spec.reason.removeprefix("Assoc").removeprefix("QOS")
    name = next((name for pattern, name in _LIMIT_NAMES if re.match(pattern, kind)), None)
    of_kind = [
        _with_request(limit, spec)
        for limit in limits
        if limit.scope in scopes and (name is None or (limit.name == name and _is_about(kind, limit)))
    ]
    exceeded = [limit for limit in of_kind if (limit.used or 0) + (limit.requested or 0) > limit.value]
    return exceeded or (of_kind if name else [])  # a minimum or a threshold is none of these limits


def _is_about(kind: str, limit: Limit) -> bool:
    """Whether the limit is on the resource that the reason names."""
    if "TRES" not in limit.name:
        return True
    word = kind[len("Grp") :].lower()  # or after Max
    for prefix, resource in _NAMED_RESOURCES.items():
        if word.startswith(prefix):
            return limit.resource == resource
    is_license = limit.resource.startswith("license/")
    return limit.resource not in _NAMED_RESOURCES.values() and is_license == word.startswith("license")


def _with_request(limit: Limit, spec: JobSpec) -> HoldingLimit:
    return HoldingLimit(
        scope=limit.scope,
        owner=limit.owner,
        name=limit.name,
        resource=words.typed(limit.resource, limit.gpu_type),
        value=limit.value,
        used=limit.used,
        requested=_requested(limit, spec),
    )


def _requested(limit: Limit, spec: JobSpec) -> float | None:
    """What the job would add, in the limit's unit."""
    if limit.resource == "job":
        return 0 if "Submit" in limit.name else 1
    if limit.resource == "time":
        return spec.time_limit
    resources = {**spec.resources, "billing": spec.billing}
    number = resources.get(limit.resource) if limit.gpu_type == ANY else spec.gpus.get(limit.gpu_type)
    if not number:
        return None
    if "Mins" in limit.name:
        return spec.time_limit and number * spec.time_limit
    return -(-number // spec.resources.get("node", 1)) if limit.name.endswith("PN") else number
