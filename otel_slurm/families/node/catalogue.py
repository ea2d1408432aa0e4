"""The families of a node agent, and which of them the settings choose."""

from otel_slurm.config import Config
from otel_slurm.config.schema import changed
from otel_slurm.engine.family import Family
from otel_slurm.families.catalogue import FAMILIES, NATIVE, choose_families
from otel_slurm.families.cluster import agent
from otel_slurm.families.node import jobs, queues
from otel_slurm.support.errors import ConfigError

# When series run short, the last gives way first.
NODE_ONLY: tuple[Family, ...] = (queues.family, jobs.family)
NODE_FAMILIES = (agent.family, *NODE_ONLY)


def choose_node_families(config: Config) -> list[Family]:
    """The settings may also name the cluster agent's families, since one file can serve both."""
    disable = [*(name for name in config.disable if name != NATIVE), *config.node.disable]
    chosen = choose_families(changed(config, disable=disable), (*FAMILIES, *NODE_ONLY))
    if not {family.name for family in chosen} & {family.name for family in NODE_ONLY}:
        raise ConfigError("every family of the node is disabled; keep node_queues or node_jobs")
    return [family for family in chosen if family.name in (own.name for own in NODE_FAMILIES)]
