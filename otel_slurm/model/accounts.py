"""Fair share and limits."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from otel_slurm.model.names import NONE


class Share(Struct, frozen=True, kw_only=True):
    """One association of the fair-share tree: an account, or a user within it."""

    account: str
    parent: str
    user: str | None
    partition: str | None
    share: float | None
    usage: float | None
    level: float | None
    factor: float | None


def lineage(account: str, parent_of: Mapping[str, str]) -> list[str]:
    """The account, then those above it up to root."""
    line = [account]
    while (parent := parent_of.get(line[-1])) and parent != NONE and parent not in line:
        line.append(parent)
    return line


class Limit(Struct, frozen=True):
    """A limit that is set, in bytes and seconds, and what counts against it now."""

    scope: Literal["user", "account", "qos"]  # "user" only among the limits that bind one job
    owner: str  # the name of that user, account or QOS
    name: str
    resource: str
    gpu_type: str
    value: float
    used: float | None
    user: str = ""  # for the limit of one user within the account or the QOS
    partition: str = ""  # if that user's association is for one partition only
