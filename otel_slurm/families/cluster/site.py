"""A site's own attributes of its accounts and nodes, such as the department and the rack."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

from otel_slurm.config import Config
from otel_slurm.config.cluster_settings import ClusterSettings, matcher, split_names
from otel_slurm.config.schema import AttributeTables
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, Key, MetricSpec, Point
from otel_slurm.families.cluster.shares import account_shares, lineage, parents
from otel_slurm.model.names import NONE
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.support.errors import ConfigError

family = Family("site", "Your own attributes, to join on. A metric is there once its table is set.")

ACCOUNT_INFO = family.info(
    "slurm.queue.site.info", ("queue",), "1 for each account, with those of `account_attributes`."
)
NODE_INFO = family.info(
    "slurm.node.site.info", ("node",), "1 for each node, with those of `node_attributes`."
)

Matcher = Callable[[str], bool]


@family.unused
def without_tables(config: Config) -> Iterator[MetricSpec]:
    clusters = [ClusterSettings(config, cluster) for cluster in config.clusters]
    for settings in clusters:
        _Tables(settings.node_attributes, _node_matcher)  # so that a wrong host list is an error at the start
    if not any(settings.account_attributes for settings in clusters):
        yield ACCOUNT_INFO
    if not any(settings.node_attributes for settings in clusters):
        yield NODE_INFO


@family.reads(also=("shares", "jobs"), gives=[ACCOUNT_INFO])
def describe_accounts(context: FamilyContext) -> Iterator[Item]:
    shares = context.snapshot.status.get("shares")
    # While the tree cannot be read, accounts would lose what they inherit.
    if not context.settings.account_attributes or (shares and shares.error):
        return
    tables, parent_of = _Tables(context.settings.account_attributes, _account_matcher), parents(context)

    def points(account: str, has_jobs: bool) -> Iterator[Point]:
        yield ACCOUNT_INFO, (account, *tables.pairs(lineage(account, parent_of))), 1

    with_jobs = {cohort.spec.account: True for cohort in context.cohorts}
    yield Foldable(dict.fromkeys(account_shares(context), False) | with_jobs, points, float, of_accounts=True)


@family.reads("nodes", gives=[NODE_INFO])
def describe_nodes(context: FamilyContext) -> Iterator[Item]:
    if context.settings.node_attributes:
        tables = _Tables(context.settings.node_attributes, _node_matcher)
        nodes = {node.name: node for node in context.nodes}
        yield Foldable(nodes, lambda name, _: [(NODE_INFO, (name, *tables.pairs([name])), 1)])


class _Tables:
    def __init__(self, tables: AttributeTables, make_matcher: Callable[[str], Matcher]) -> None:
        self._rules: Mapping[str, list[tuple[Matcher, str]]] = {
            attribute: [(make_matcher(pattern), value) for pattern, value in table.items()]
            for attribute, table in tables.items()
        }

    def pairs(self, names: Sequence[str]) -> Key:
        """Each attribute's name, then its value for the first of `names` that has one."""
        pairs: list[str] = []
        for attribute, rules in self._rules.items():
            values = (value for name in names for matches, value in rules if matches(name))
            pairs += attribute, next(values, NONE)
        return tuple(pairs)


@lru_cache(maxsize=4096)
def _account_matcher(pattern: str) -> Matcher:
    return matcher(split_names([pattern]), any_case=True)


@lru_cache(maxsize=4096)
def _node_matcher(pattern: str) -> Matcher:
    """Brackets are Slurm's ranges, as in gpu[01-16], and not a shell's sets of characters."""
    try:
        names = {name.strip() for name in expand_hosts(pattern)}
    except ValueError as error:
        raise ConfigError(f"node_attributes: {pattern[:80]!r} is not a host list: {error}") from None
    wildcards = [name for name in names if "*" in name or "?" in name]
    return matcher(list(names)) if wildcards else names.__contains__
