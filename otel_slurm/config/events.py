"""The table [events]: what events say, and how many may wait."""

import math

from msgspec import Struct

from otel_slurm.support.errors import ConfigError


class Events(Struct, frozen=True, kw_only=True):
    users: bool = True
    job_names: bool = False
    queue_mib: float = 64  # for each destination

    def __post_init__(self) -> None:
        if not 1 <= self.queue_mib < math.inf:
            raise ConfigError(f"events.queue_mib must be at least 1, not {self.queue_mib}")
