"""Fair share and limits."""

from typing import Literal

from msgspec import Struct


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


class Limit(Struct, frozen=True):
    scope: Literal["account", "qos"]
    owner: str
    name: str
    resource: str
    gpu_type: str
    value: float
    used: float | None


class UserLimit(Struct, frozen=True):
    """A limit that binds one user: that of their association with an account, or a QOS's limit per user."""

    user: str
    partition: str | None  # if the association is for one partition only
    limit: Limit
