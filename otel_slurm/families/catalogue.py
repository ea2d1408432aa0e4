"""Every family and profile, and which of them the settings choose."""

from collections.abc import Iterable, Sequence
from importlib import import_module

from otel_slurm.config import Config
from otel_slurm.config.patterns import matcher, split_names
from otel_slurm.config.schema import changed, not_one_of
from otel_slurm.engine.family import Family, without_metrics
from otel_slurm.engine.series import DeclaredMetric
from otel_slurm.families.attribute_names import check_attribute_names
from otel_slurm.families.node import node_jobs, node_queues
from otel_slurm.model.snapshot import SourceName
from otel_slurm.support.errors import ConfigError

# Each of these modules has a `family`. Where the budget must drop metrics, those of the last go first.
_MODULES = (
    "cluster.agent",
    "cluster.consumption",
    "cluster.accounts",
    "cluster.shares",
    "cluster.limits",
    "cluster.jobs",
    "cluster.capacity",
    "cluster.scheduler",
    "cluster.outcomes",
    "cluster.efficiency",
    "cluster.licenses",
    "cluster.reservations",
    "cluster.faults",
    "cluster.reliability",
    "cluster.site",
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
# A node agent has these, and the family agent.
NODE_ONLY: tuple[Family, ...] = (node_queues.family, node_jobs.family)

# In `disable`, this means every default family but agent, without which a failure would not show.
NATIVE = "native"


def choose_families(config: Config, catalogue: Sequence[Family] = FAMILIES) -> list[Family]:
    """The families that are on, each without its metrics that are off."""
    check_attribute_names(config, [*FAMILIES, *catalogue])
    native_names = [family.name for family in catalogue if family.role != "profile"]
    profile_names = [family.name for family in catalogue if family.role == "profile"]
    profiles = _checked("profile", config.profiles, profile_names)
    enabled = _checked("family", config.enable, native_names)
    disabled, off = _disabled(config.disable, [*native_names, NATIVE], catalogue)
    if both := enabled & disabled:
        raise ConfigError(f"the family {min(both)} is both enabled and disabled")
    if {"vpenso", "ubccr"} <= profiles:
        raise ConfigError(
            "the profiles vpenso and ubccr share 40 metric names but count them differently; "
            "choose one, or run two agents"
        )
    defaults = {"agent"} if NATIVE in disabled else {f.name for f in catalogue if f.role == "default"}
    names = (defaults - disabled) | enabled | profiles
    chosen = [without_metrics(f, {*off, *f.find_unused(config)}) for f in catalogue if f.name in names]
    if not any(family.metrics for family in chosen):
        raise ConfigError("every family is disabled; enable one, or choose a profile")
    return [family for family in chosen if family.metrics]


def choose_node_families(config: Config) -> list[Family]:
    """Chooses a node agent's families. The settings may name others too, as one file serves both agents."""
    disable = [*(name for name in config.disable if name != NATIVE), *config.node.disable]
    chosen = choose_families(changed(config, disable=disable), (*FAMILIES, *NODE_ONLY))
    names = {family.name for family in NODE_ONLY}
    if names.isdisjoint(family.name for family in chosen):
        raise ConfigError("every family of the node is disabled; keep node_queues or node_jobs")
    return [family for family in chosen if family.name in {"agent", *names}]


def sources_of(families: Iterable[Family]) -> list[SourceName]:
    """The sources that the families need.

    The configuration is always read, for the cluster's name and PrivateData.
    """
    wanted = (source for family in families for producer in family.producers for source in producer.turns_on)
    return sorted({"config", *wanted})


def _disabled(
    entries: Sequence[str], family_names: Sequence[str], catalogue: Sequence[Family]
) -> tuple[set[str], set[DeclaredMetric]]:
    """The families and the metrics that `disable` names."""
    metrics = [metric for family in catalogue for metric in family.metrics]
    names = {entry.lower() for entry in split_names(entries)}
    off = set()
    for entry in sorted(names.difference(family_names)):
        matches = matcher([entry])
        found = [metric for metric in metrics if matches(metric.name) or matches(metric.prometheus_name)]
        if found:
            off.update(found)
        elif any(sign in entry for sign in "*?["):
            raise ConfigError(f"disable: the pattern {entry[:80]!r} matches no metric")
        elif entry in (family.name for family in catalogue):
            raise ConfigError(f"disable: {entry} is a profile; take it out of profiles instead")
        else:
            spellings = {name for metric in metrics for name in (metric.name, metric.prometheus_name)}
            raise not_one_of("family or metric", entry, [*family_names, *sorted(spellings)])
    return names.intersection(family_names), off


def _checked(kind: str, names: Sequence[str], valid: Sequence[str]) -> set[str]:
    chosen = {name.lower() for name in split_names(names)}
    if unknown := chosen.difference(valid):
        raise not_one_of(kind, min(unknown), valid)
    return chosen
