"""Looks up a site's own attributes of an account or a node, such as its department or its rack."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from otel_slurm.config.patterns import is_pattern, matcher, split_names
from otel_slurm.config.schema import AttributeTables
from otel_slurm.model.names import NONE
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.support.errors import ConfigError

MOST_HOSTS = 500_000  # in all tables together


class _Table:
    """One attribute's rules, of which the first that matches gives the value."""

    def __init__(self, rules: Sequence[tuple[str, str]], of_hosts: bool) -> None:
        self._values = [value for _, value in rules]
        self._rule_by_name: dict[str, int] = {}
        self._pattern_rules = []
        self._fold = str if of_hosts else str.lower  # Slurm takes an account's name in any letter case
        for position, (names, _) in enumerate(rules):
            patterns = []
            for name in hosts_in(names) if of_hosts else split_names([names]):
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


class SiteAttributes:
    """All of `account_attributes`, or all of `node_attributes`."""

    """The rules of all the attributes of accounts, or of nodes."""

    def __init__(self, tables: AttributeTables, of_hosts: bool) -> None:
        self._tables = {name: _table(tuple(rules.items()), of_hosts) for name, rules in tables.items()}

    def pairs(self, names: Sequence[str]) -> tuple[str, ...]:
        """Each attribute's name, then its value for the first of `names` that has one."""
        pairs: list[str] = []
        for attribute, table in self._tables.items():
            pairs += attribute, next(filter(None, map(table.value, names)), NONE)
        return tuple(pairs)


def hosts_in(host_list: str) -> Iterator[str]:
    """The names in a host list. Brackets are Slurm's ranges, as in gpu[01-16], and not a shell's sets."""
    try:
        return map(str.strip, iter_hosts(host_list, MOST_HOSTS))
    except ValueError as error:
        raise ConfigError(f"node_attributes: {host_list[:80]!r} is not a host list: {error}") from None
