"""Every family and profile, and which of them the settings choose."""

from collections.abc import Iterable, Sequence

from otel_slurm.config import Config
from otel_slurm.config.schema import not_one_of
from otel_slurm.errors import ConfigError
from otel_slurm.metrics import (
    agent,
    capacity,
    efficiency,
    faults,
    job_detail,
    jobs,
    licenses,
    limits,
    nodes,
    outcomes,
    reservations,
    scheduler,
    shares,
    statistics,
    usage,
    users,
)
from otel_slurm.metrics.family import Family
from otel_slurm.model import SourceName
from otel_slurm.profiles import armada, ubccr, vpenso

# When series run short, the last gives way first.
FAMILIES: tuple[Family, ...] = tuple(
    module.family
    for module in (
        *(
            agent,
            jobs,
            capacity,
            scheduler,
            outcomes,
            efficiency,
            licenses,
            reservations,
            limits,
            shares,
            faults,
        ),
        *(usage, users, armada, vpenso, ubccr, nodes, job_detail, statistics),
    )
)
NATIVE = "native"  # in `disable`, every default family but agent, without which a failure would not show


def choose_families(config: Config) -> list[Family]:
    native = [family.name for family in FAMILIES if family.role != "profile"]
    profiles = _known(
        "profile", config.profiles, [family.name for family in FAMILIES if family.role == "profile"]
    )
    enabled, disabled = (
        _known("family", config.enable, native),
        _known("family", config.disable, [*native, NATIVE]),
    )
    if both := enabled & disabled:
        raise ConfigError(f"the family {min(both)} is both enabled and disabled")
    if {"vpenso", "ubccr"} <= profiles:
        raise ConfigError(
            "the profiles vpenso and ubccr share 40 metric names but count them differently; "
            "choose one, or run two agents"
        )
    defaults = {
        f.name for f in ([agent.family] if NATIVE in disabled else FAMILIES) if f.role == "default"
    } - disabled
    chosen = [family for family in FAMILIES if family.name in defaults | enabled | profiles]
    if not chosen:
        raise ConfigError("every family is disabled; enable one, or choose a profile")
    return chosen


def sources_of(families: Iterable[Family]) -> list[SourceName]:
    """The configuration is always read, for the cluster's name and PrivateData."""
    wanted = (source for family in families for fill in family.fills for source in fill.turns_on)
    return sorted({"config", *wanted})


def _known(kind: str, names: Sequence[str], valid: Sequence[str]) -> set[str]:
    chosen = {name.strip().lower() for name in names}
    for name in sorted(chosen.difference(valid)):
        raise not_one_of(kind, name, valid)
    return chosen
