"""Gives a limit the same resource and unit, whichever backend it came from."""

from typing import Literal

from otel_slurm.model.accounts import Limit
from otel_slurm.model.names import ANY
from otel_slurm.slurm.formats.tres import resource_name
from otel_slurm.support.units import MIB

Scope = Literal["account", "qos"]


def limit(scope: Scope, owner: str, name: str, tres: str | None, value: float, used: float | None) -> Limit:
    """`value` and `used` are in Slurm's units: MiB and minutes."""
    resource, gpu_type = resource_name(tres) if tres else ("time" if "Wall" in name else "job", ANY)
    if resource != "gpu" and gpu_type != ANY:
        resource, gpu_type = f"{resource}:{gpu_type}", ANY
    scale = (MIB if tres in ("mem", "vmem") else 1) * (60 if "Wall" in name or "Mins" in name else 1)
    return Limit(
        scope, owner, name, resource, gpu_type, value * scale, None if used is None else used * scale
    )
