"""What slurmctld says of its own health."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct


class RpcTotal(NamedTuple):
    calls: int
    microseconds: int


class Diag(Struct, frozen=True, kw_only=True):
    since: int | None = None  # Slurm's last reset of its counters
    stats: Mapping[str, int] = {}  # under slurmrestd's names; times in microseconds
    exits: Mapping[tuple[str, str], int] = {}  # by scheduler and reason
    rpcs: Mapping[str, RpcTotal] = {}
    user_rpcs: Mapping[str, RpcTotal] = {}


class Controller(Struct, frozen=True):
    host: str
    mode: str  # primary, backup, backup1, ...
    up: bool
    latency: float | None
