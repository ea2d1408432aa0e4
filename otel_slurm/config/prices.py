"""The [[prices]] tables, by which `report usage` works out a cost."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from otel_slurm.config.limits import LARGEST_AMOUNT, convert_fields
from otel_slurm.config.patterns import split_names
from otel_slurm.support.errors import ConfigError

RATES = ("cpu_hour", "gpu_hour", "memory_gib_hour", "billing_hour")
CONDITIONS = ("partition", "qos", "gpu_type")
_FINEST = -12  # decimal places


class Price(Struct, frozen=True, kw_only=True):
    """What an hour costs in the runs that match. A condition that is left out matches every run."""

    partition: str | Sequence[str] | None = None
    qos: str | Sequence[str] | None = None
    gpu_type: str | Sequence[str] | None = None
    cpu_hour: Decimal | None = None
    gpu_hour: Decimal | None = None
    memory_gib_hour: Decimal | None = None
    billing_hour: Decimal | None = None

    def __post_init__(self) -> None:
        convert_fields(self)
        rates = {name: rate for name in RATES if (rate := getattr(self, name)) is not None}
        if not rates:
            raise ConfigError(f"a price needs one of {', '.join(RATES)}; for free use, write cpu_hour = 0")
        for name, rate in rates.items():
            if not (rate.is_finite() and 0 <= rate <= LARGEST_AMOUNT and rate.adjusted() >= _FINEST):
                raise ConfigError(f"{name} must be an amount of money such as 0.05, not {rate}")
        for name in CONDITIONS:
            if self.patterns(name) == []:
                raise ConfigError(f"{name} is empty; to match every run, leave it out")

    def patterns(self, condition: str) -> list[str] | None:
        given = getattr(self, condition)
        return None if given is None else split_names([given] if isinstance(given, str) else given)
