"""Every family and profile, and which of them the settings choose."""

from collections.abc import Iterable, Sequence
from importlib import import_module

from otel_slurm.config import Config
from otel_slurm.config.schema import not_one_of
from otel_slurm.engine.family import Family
from otel_slurm.model.snapshot import SourceName
from otel_slurm.support.errors import ConfigError

# Each of these modules has a `family`. When series run short, the last gives way first.
_MODULES = (
    "cluster.agent",
    "cluster.consumption",
    "cluster.jobs",
    "cluster.capacity",
    "cluster.scheduler",
    "cluster.outcomes",
    "cluster.efficiency",
    "cluster.licenses",
    "cluster.reservations",
    "cluster.limits",
    "cluster.shares",
    "cluster.faults",
    "cluster.reliability",
    "cluster.usage",
    "cluster.users",
    "profiles.armada",
    "profiles.vpenso",
    "profiles.ubccr",
    "cluster.nodes",
    "cluster.job_detail",
    "cluster.statistics",
)
FAMILIES: tuple[Family, ...] = tuple(import_module(f"{__package__}.{name}").family for name in _MODULES)

# In `disable`, this means every default family but agent, without which a failure would not show.
NATIVE = "native"


def choose_families(config: Config) -> list[Family]:
    native_names = [family.name for family in FAMILIES if family.role != "profile"]
    profile_names = [family.name for family in FAMILIES if family.role == "profile"]
    profiles = _checked("profile", config.profiles, profile_names)
    enabled = _checked("family", config.enable, native_names)
    disabled = _checked("family", config.disable, [*native_names, NATIVE])
    if both := enabled & disabled:
        raise ConfigError(f"the family {min(both)} is both enabled and disabled")
    if {"vpenso", "ubccr"} <= profiles:
        raise ConfigError(
            "the profiles vpenso and ubccr share 40 metric names but count them differently; "
            "choose one, or run two agents"
        )
    defaults = {"agent"} if NATIVE in disabled else {f.name for f in FAMILIES if f.role == "default"}
    names = (defaults - disabled) | enabled | profiles
    if not names:
        raise ConfigError("every family is disabled; enable one, or choose a profile")
    return [family for family in FAMILIES if family.name in names]


def sources_of(families: Iterable[Family]) -> list[SourceName]:
    """The configuration is always read, for the cluster's name and PrivateData."""
    wanted = (source for family in families for producer in family.producers for source in producer.turns_on)
    return sorted({"config", *wanted})


def _checked(kind: str, names: Sequence[str], valid: Sequence[str]) -> set[str]:
    chosen = {name.strip().lower() for name in names}
    if unknown := chosen.difference(valid):
        raise not_one_of(kind, min(unknown), valid)
    return chosen
