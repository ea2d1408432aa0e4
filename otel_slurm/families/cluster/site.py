"""A site's own attributes of its accounts and nodes, such as the department and the rack."""

from collections.abc import Iterator

from otel_slurm.config import Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.limits import LONGEST_NAME, MOST_PATTERNS
from otel_slurm.config.patterns import pattern_weight
from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import DeclaredMetric, Foldable, Item, Point
from otel_slurm.model.accounts import lineage
from otel_slurm.support.errors import ConfigError
from otel_slurm.view.site_attributes import MOST_HOSTS, SiteAttributes, hosts_in

family = Family("site", "Your own attributes, to join on. Each metric needs its section in the config file.")

ACCOUNT_INFO = family.info(
    "slurm.queue.site.info", ("queue",), "1 for each account, with those of `account_attributes`."
)
NODE_INFO = family.info(
    "slurm.node.site.info", ("node",), "1 for each node, with those of `node_attributes`."
)

_MOST_HOST_CHARACTERS = 10_000_000


@family.unused
def without_tables(config: Config) -> Iterator[DeclaredMetric]:
    """Turns off each metric whose table no cluster sets."""
    clusters = [ClusterSettings(config, cluster) for cluster in config.clusters]
    _check_host_lists(config)
    if not any(settings.account_attributes for settings in clusters):
        yield ACCOUNT_INFO
    if not any(settings.node_attributes for settings in clusters):
        yield NODE_INFO


@family.reads(also=("shares", "jobs"), gives=[ACCOUNT_INFO])
def describe_accounts(context: FamilyContext) -> Iterator[Item]:
    shares = context.view.status.get("shares")
    # While the tree cannot be read, accounts would lose what they inherit.
    if not context.settings.account_attributes or (shares and shares.error):
        return
    tables = SiteAttributes(context.settings.account_attributes, of_hosts=False)
    parent_of = context.view.account_parents

    def points(account: str, has_jobs: bool) -> Iterator[Point]:
        yield ACCOUNT_INFO, (account, *tables.pairs(lineage(account, parent_of))), 1

    with_jobs = {cohort.spec.account: True for cohort in context.view.cohorts}
    yield Foldable(
        dict.fromkeys(context.view.account_shares, False) | with_jobs, points, float, of_accounts=True
    )


@family.reads("nodes", gives=[NODE_INFO])
def describe_nodes(context: FamilyContext) -> Iterator[Item]:
    if context.settings.node_attributes:
        tables = SiteAttributes(context.settings.node_attributes, of_hosts=True)
        nodes = {node.name: node for node in context.view.nodes}
        yield Foldable(nodes, lambda name, _: [(NODE_INFO, (name, *tables.pairs([name])), 1)])


def _check_host_lists(config: Config) -> None:
    """Refuses a host list that is wrong, and lists that together would fill the memory."""
    tables = (table for each in config.with_clusters() for table in each.node_attributes.values())
    names = (name for table in tables for host_list in table for name in hosts_in(host_list))
    characters = patterns = 0
    for count, name in enumerate(names, 1):
        characters, patterns = characters + len(name), patterns + pattern_weight(name)
        if len(name) > LONGEST_NAME:
            raise ConfigError(f"node_attributes holds a name of more than {LONGEST_NAME} characters")
        if count > MOST_HOSTS or characters > _MOST_HOST_CHARACTERS or patterns > MOST_PATTERNS:
            raise ConfigError(
                f"node_attributes is too long: all its tables together may name {MOST_HOSTS:,} nodes in "
                f"10 MB, of which {MOST_PATTERNS:,} may be patterns; write n* for a range such as n[0-99999]"
            )
