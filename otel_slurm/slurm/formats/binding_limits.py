"""Which limits of the account tree bind a job, whichever backend read the tree."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import BindingLimit
from otel_slurm.model.jobs import JobSpec


class Association(NamedTuple):
    """An account, or a user within it."""

    account: str
    user: str
    partition: str
    parent: str
    limits: Sequence[Limit]


def binding(scope: Literal["user", "account", "qos"], owner: str, limit: Limit) -> BindingLimit:
    return BindingLimit(
        scope=scope,
        owner=owner,
        name=limit.name,
        resource=limit.resource,
        gpu_type=limit.gpu_type,
        value=limit.value,
        used=limit.used,
    )


def lineage(account: str, parents: Mapping[str, str]) -> list[str]:
    """The account and those above it."""
    accounts: list[str] = []
    while account and account not in accounts:
        accounts.append(account)
        account = parents.get(account, "")
    return accounts


def own_association(spec: JobSpec, associations: Sequence[Association]) -> Association | None:
    """One for the job's partition goes before one for all partitions."""
    own = {a.partition: a for a in associations if (a.account, a.user) == (spec.account, spec.user)}
    return next((own[partition] for partition in (*spec.partitions, "") if partition in own), None)


def association_limits(spec: JobSpec, associations: Sequence[Association]) -> Iterator[BindingLimit]:
    """Every Grp limit from the user up to the root binds. Of a Max limit, only the nearest does."""
    accounts = {association.account: association for association in associations if not association.user}
    parents = {name: association.parent for name, association in accounts.items()}
    chain = [own_association(spec, associations), *map(accounts.get, lineage(spec.account, parents))]
    settled = set()
    for association in filter(None, chain):
        for limit in association.limits:
            key = (limit.name, limit.resource, limit.gpu_type)
            if limit.name.startswith("Grp") and not association.user:
                yield binding("account", association.account, limit)
            elif key not in settled:
                settled.add(key)
                yield binding("user", spec.user, limit)
