"""The limits of users, accounts and QOS: which are in force, and which hold a job back."""

import re
from collections.abc import Iterable, Iterator, Sequence

from otel_slurm.explain.report import HoldingLimit, Obstacle
from otel_slurm.model import words
from otel_slurm.model.accounts import Limit
from otel_slurm.model.cluster import Partition
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.model.scheduling import QosRules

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
_FOR_EACH = {"PU": "user", "PA": "account", "PJ": "job", "PN": "node"}


def qos_order(of_job: Sequence[str], of_partition: str, rules: QosRules) -> list[str]:
    """The first one's limits override the second's. `rules` are those of the job's QOS."""
    order = [*of_job, of_partition] if "overpartqos" in rules.flags else [of_partition, *of_job]
    return list(dict.fromkeys(filter(None, order)))


def in_force(limits: Sequence[Limit], order: Sequence[str]) -> list[Limit]:
    """A QOS's limit overrides the same limit of the other QOS, and of every association."""
    found: dict[tuple[str, str, str], Limit] = {}
    for qos in order:
        for limit in limits:
            if (limit.scope, limit.owner) == ("qos", qos):
                found.setdefault((limit.name, limit.resource, limit.gpu_type), limit)

    def is_overridden(limit: Limit) -> bool:
        names = ("MaxJobsPU", "MaxJobsPA") if limit.name == "MaxJobs" else (limit.name,)
        return any((name, limit.resource, limit.gpu_type) in found for name in names)

    return [*found.values(), *(one for one in limits if one.scope != "qos" and not is_overridden(one))]


def is_exceeded(limit: HoldingLimit) -> bool:
    """Whether it is sure to hold the job back."""
    if not limit.requested or not _holds_starts(limit):
        return False
    used = limit.used or 0
    if limit.name in ("GrpWall", "GrpTRESMins"):  # whether the job's own share counts is a setting
        return used >= limit.value
    if limit.resource == "node" and "Mins" not in limit.name:  # a node that it shares with them counts once
        return limit.requested > limit.value
    return used + limit.requested > limit.value


def may_hold(limit: HoldingLimit, growth: int | None, any_gpu: bool) -> bool:
    """Whether it could, were the job given `growth` times its CPUs; None for an unknown amount of everything.

    With `any_gpu`, the job may get GPUs of any type.
    """
    if not _holds_starts(limit):
        return False
    if "TRES" in limit.name and (growth is None or (any_gpu and limit.resource.startswith("gpu:"))):
        return True
    if not limit.requested:  # without a time limit, what it would use of a limit on time is unknown
        return limit.resource == "time" or ("Mins" in limit.name and limit.resource in ("cpu", "billing"))
    if limit.used is None and not limit.name.endswith(("PJ", "PN")):
        return True
    factor = (growth or 1) if limit.resource in ("cpu", "memory", "billing") else 1
    return (limit.used or 0) + limit.requested * factor > limit.value


def _holds_starts(limit: HoldingLimit) -> bool:
    """The others refuse a submission, or keep a job from gaining priority."""
    return "Submit" not in limit.name and "Accrue" not in limit.name


def unmet_minimums(spec: JobSpec, classes: Sequence[QosRules]) -> Iterator[Obstacle]:
    """`classes` are in their order."""
    asked = words.by_type({**spec.resources, "billing": spec.billing}, spec.gpus)
    least = {name: number for qos in reversed(classes) for name, number in qos.minimums.items()}
    for name, number in least.items():
        if asked.get(name, 0) < number:
            yield Obstacle(
                "limit", f"Its QOS, or its partition's, needs at least {words.amount(name, number)}."
            )


def partition_time(partition: Partition, spec: JobSpec) -> HoldingLimit:
    return HoldingLimit(
        scope="partition",
        owner=partition.name,
        name="MaxTime",
        resource="time",
        value=partition.max_time or 0,
        used=None,
        requested=spec.time_limit,
    )


def distinct(limits: Iterable[HoldingLimit]) -> list[HoldingLimit]:
    return list(dict.fromkeys(limits))


def describe(limit: HoldingLimit, spec: JobSpec) -> str:
    def amount(number: float) -> str:
        if "Mins" in limit.name:
            return words.minutes_of(limit.resource, number / 60)
        return words.amount(limit.resource, number)

    owners = {"user": f"user {limit.owner} in account {spec.account}", "qos": f"QOS {limit.owner}"}
    owner = owners.get(limit.scope, f"{limit.scope} {limit.owner}")
    each = _FOR_EACH.get(limit.name[-2:])
    text = f"{limit.name} of {owner} is {amount(limit.value)}" + (f" for each {each}." if each else ".")
    if limit.used is not None:
        by = {"user": f" by user {spec.user}", "account": f" by account {spec.account}"}.get(each or "", "")
        text += f" In use{by}: {amount(limit.used)}."
    elif each not in ("job", "node"):
        text += " Its use is unknown."
    if limit.requested and limit.resource != "job":
        text += f" This job asks for {amount(limit.requested)}."
    return text


def names_a_limit(reason: str) -> bool:
    """Whether it is a limit of a user, an account or a QOS."""
    return reason.startswith(("Assoc", "QOS")) or reason.endswith(("PerUser", "PerAccount"))


def holding_limits(spec: JobSpec, limits: Sequence[Limit]) -> list[HoldingLimit]:
    """The limits of the reason's kind that the job would exceed. If none is seen to be, all of that kind."""
    scopes = ("user", "account") if spec.reason.startswith("Assoc") else ("qos",)
    kind = spec.reason.removeprefix("Assoc").removeprefix("QOS")
    name = next((name for pattern, name in _LIMIT_NAMES if re.match(pattern, kind)), None)
    of_kind = [
        with_request(limit, spec)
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


def with_request(limit: Limit, spec: JobSpec) -> HoldingLimit:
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
