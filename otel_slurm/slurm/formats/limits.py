"""What the two backends do alike with limits: their units, and which associations' limits bind whom."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit, lineage
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.names import ANY
from otel_slurm.model.scheduling import Bounds
from otel_slurm.slurm.formats.tres import resource_name
from otel_slurm.support.units import MIB

Scope = Literal["account", "qos"]


class Association(NamedTuple):
    """An account, or a user within it."""

    account: str
    user: str
    partition: str
    parent: str
    limits: Sequence[Limit]

    def limits_of_user(self) -> Iterator[Limit]:
        return (replace(limit, user=self.user, partition=self.partition) for limit in self.limits)


def limit(scope: Scope, owner: str, name: str, tres: str | None, value: float, used: float | None) -> Limit:
    """`value` and `used` are in Slurm's units: MiB and minutes."""
    resource, gpu_type = resource_name(tres) if tres else ("time" if "Wall" in name else "job", ANY)
    if resource != "gpu" and gpu_type != ANY:
        resource, gpu_type = f"{resource}:{gpu_type}", ANY
    scale = (MIB if tres in ("mem", "vmem") else 1) * (60 if "Wall" in name or "Mins" in name else 1)
    return Limit(
        scope, owner, name, resource, gpu_type, value * scale, None if used is None else used * scale
    )


def limits_of_accounts(associations: Iterable[Association]) -> list[Limit]:
    return [limit for association in associations if not association.user for limit in association.limits]


def parent_accounts(associations: Iterable[Association]) -> Mapping[str, str]:
    return {association.account: association.parent for association in associations if not association.user}


def limits_of_job(spec: JobSpec, associations: Sequence[Association]) -> Iterator[Limit]:
    """Every Grp limit from the user up to the root binds. Of a Max limit, only the nearest does."""
    accounts = {association.account: association for association in associations if not association.user}
    above = map(accounts.get, lineage(spec.account, parent_accounts(associations)))
    settled = set()
    for association in filter(None, [_own_association(spec, associations), *above]):
        for limit in association.limits:
            key = (limit.name, limit.resource, limit.gpu_type)
            if limit.name.startswith("Grp") and not association.user:
                yield limit
            elif key not in settled:
                settled.add(key)
                yield replace(limit, scope="user", owner=spec.user)


def bounds_of_job(spec: JobSpec, associations: Sequence[Association], of_qos: Iterable[Limit]) -> Bounds:
    return Bounds(
        [*limits_of_job(spec, associations), *of_qos],
        lineage(spec.account, parent_accounts(associations)),
        has_association=_own_association(spec, associations) is not None,
    )


def _own_association(spec: JobSpec, associations: Sequence[Association]) -> Association | None:
    """One for the job's partition goes before one for all partitions."""
    own = {a.partition: a for a in associations if (a.account, a.user) == (spec.account, spec.user)}
    return next((own[partition] for partition in (*spec.partitions, "") if partition in own), None)
