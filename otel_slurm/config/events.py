"""The table [events]: what events say, and how many may wait."""

from msgspec import Struct

from otel_slurm.config.limits import LARGEST_AMOUNT, convert_fields
from otel_slurm.support.errors import ConfigError


class Events(Struct, frozen=True, kw_only=True):
    users: bool = True
    job_names: bool = False
    queue_mib: float = 64  # for each destination

    def __post_init__(self) -> None:
        convert_fields(self)
        if not 1 <= self.queue_mib <= LARGEST_AMOUNT:
            raise ConfigError(f"events.queue_mib must be at least 1 and at most 1e12, not {self.queue_mib:g}")
