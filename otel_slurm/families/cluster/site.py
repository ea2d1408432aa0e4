"""A site's own attributes of its accounts and nodes, such as the department and the rack."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from otel_slurm.config import Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.limits import LONGEST_NAME, MOST_PATTERNS
from otel_slurm.config.patterns import is_pattern, matcher, pattern_weight, split_names
from otel_slurm.config.schema import AttributeTables
from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import DeclaredMetric, Foldable, Item, Key, Point
from otel_slurm.model.accounts import lineage
from otel_slurm.model.names import NONE
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.support.errors import ConfigError

family = Family("site", "Your own attributes, to join on. A metric is there once its table is set.")

ACCOUNT_INFO = family.info(
    "slurm.queue.site.info", ("queue",), "1 for each account, with those of `account_attributes`."
)
NODE_INFO = family.info(
    "slurm.node.site.info", ("node",), "1 for each node, with those of `node_attributes`."
)

_MOST_HOSTS = 500_000  # in all tables together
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
    tables = _Tables(context.settings.account_attributes, of_hosts=False)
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
        tables = _Tables(context.settings.node_attributes, of_hosts=True)
        nodes = {node.name: node for node in context.view.nodes}
        yield Foldable(nodes, lambda name, _: [(NODE_INFO, (name, *tables.pairs([name])), 1)])


class _Table:
    """One attribute's rules, of which the first that matches gives the value."""

    def __init__(self, rules: Sequence[tuple[str, str]], of_hosts: bool) -> None:
        self._values = [value for _, value in rules]
        self._rule_by_name: dict[str, int] = {}
        self._pattern_rules = []
        self._fold = str if of_hosts else str.lower  # Slurm takes an account's name in any letter case
        for position, (names, _) in enumerate(rules):
            patterns = []
            for name in _hosts(names) if of_hosts else split_names([names]):
                if is_pattern(name):
                    patterns.append(name)
                else:
                    self._rule_by_name.setdefault(self._fold(name), position)
            if patterns:
                self._pattern_rules.append((position, matcher(patterns, any_case=not of_hosts)))

    def value(self, name: str) -> str | None:
        by_name = self._rule_by_name.get(self._fold(name))
        by_pattern = next((position for position, matches in self._pattern_rules if matches(name)), None)
        positions = [position for position in (by_name, by_pattern) if position is not None]
        return self._values[min(positions)] if positions else None


_table = lru_cache(maxsize=256)(_Table)  # host lists are expanded once, and not at each reading


class _Tables:
    """The rules of all the attributes of accounts, or of nodes."""

    def __init__(self, tables: AttributeTables, of_hosts: bool) -> None:
        self._tables = {name: _table(tuple(rules.items()), of_hosts) for name, rules in tables.items()}

    def pairs(self, names: Sequence[str]) -> Key:
        """Each attribute's name, then its value for the first of `names` that has one."""
        pairs: list[str] = []
        for attribute, table in self._tables.items():
            pairs += attribute, next(filter(None, map(table.value, names)), NONE)
        return tuple(pairs)


def _hosts(host_list: str) -> Iterator[str]:
    """The names in a host list. Brackets are Slurm's ranges, as in gpu[01-16], and not a shell's sets."""
    try:
        return map(str.strip, iter_hosts(host_list, _MOST_HOSTS))
    except ValueError as error:
        raise ConfigError(f"node_attributes: {host_list[:80]!r} is not a host list: {error}") from None


def _check_host_lists(config: Config) -> None:
    """Refuses a host list that is wrong, and lists that together would fill the memory."""
    tables = (table for each in config.with_clusters() for table in each.node_attributes.values())
    names = (name for table in tables for host_list in table for name in _hosts(host_list))
    characters = patterns = 0
    for count, name in enumerate(names, 1):
        characters, patterns = characters + len(name), patterns + pattern_weight(name)
        if len(name) > LONGEST_NAME:
            raise ConfigError(f"node_attributes holds a name of more than {LONGEST_NAME} characters")
        if count > _MOST_HOSTS or characters > _MOST_HOST_CHARACTERS or patterns > MOST_PATTERNS:
            raise ConfigError(
                f"node_attributes is too long: all its tables together may name {_MOST_HOSTS:,} nodes in "
                f"10 MB, of which {MOST_PATTERNS:,} may be patterns; write n* for a range such as n[0-99999]"
            )
