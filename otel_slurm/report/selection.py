"""The filters of a report: which runs count."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from otel_slurm.config.patterns import is_pattern, matcher, split_names
from otel_slurm.config.schema import not_one_of
from otel_slurm.model import words
from otel_slurm.model.nodes import Node
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.accounts import AccountTree
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.slurm.formats.runs import END_STATES
from otel_slurm.support.errors import ConfigError

_STATES = ("running", "suspended", *END_STATES)
_IN_ANY_CASE = ("account", "branch", "qos", "state")  # as Slurm takes them
_CHECKED_FOR_SLIPS = ("account", "user", "partition", "qos")
_MOST_NODES = 100_000

Filters = Mapping[str, Sequence[str]]  # names and shell patterns, by the flag that gave them


def parse_filters(flags: Mapping[str, Sequence[str]]) -> Filters:
    filters = {}
    for flag, given in flags.items():
        names = split_names(given)
        if given and not all(split_names([item]) for item in given):
            raise ConfigError(f"--{flag} is empty; to report on all, leave it out")
        if flag == "node":
            names = [node for name in names for node in _nodes_in(name)]
        elif flag == "name":
            names = list(given)  # a job's name may hold a comma
        elif flag == "state":
            for name in names:
                if not any(map(matcher([name], any_case=True), _STATES)):
                    raise not_one_of("state", name, _STATES)
        if names:
            filters[flag] = names
    return filters


class Selection:
    def __init__(self, filters: Filters, tree: AccountTree) -> None:
        self._filters = filters
        self._tests = [_test(flag, names, tree) for flag, names in filters.items()]
        self._seen: dict[str, set[str]] = {flag: set() for flag in _CHECKED_FOR_SLIPS if flag in filters}
        self._has_selected = False

    @property
    def plain_users(self) -> Sequence[str]:
        """The users, if the filter has no pattern."""
        users = self._filters.get("user", ())
        return () if any(map(is_pattern, users)) else users

    def of(self, runs: list[ListedRun]) -> list[ListedRun]:
        for flag, seen in self._seen.items():
            seen.update(map(attrgetter(flag), runs))
        for test in self._tests:
            runs = list(filter(test, runs))
        self._has_selected |= bool(runs)
        return runs

    def has(self, flag: str, *names: str) -> bool:
        """Whether that filter lets any of these names through."""
        return flag not in self._filters or any(map(_matcher(flag, self._filters[flag]), names))

    def unmatched(self, todays_nodes: Callable[[], Sequence[Node]], are_all_runs: bool) -> str | None:
        """Names the filters that match nothing, as they may be mistyped.

        `are_all_runs` says that `of` has had every run of the period.
        """
        known = dict(self._seen) if are_all_runs else {}
        if "node" in self._filters and (nodes := todays_nodes()):
            known["node"] = {node.name for node in nodes}
        if "partition" in self._filters and not are_all_runs:
            known["partition"] = {pool for node in todays_nodes() for pool in node.partitions}
        slips = [
            f"--{flag} {name}"
            for flag, names in known.items()
            for name in self._filters[flag]
            if name not in names and not any(map(_matcher(flag, [name]), names))
        ]
        if slips:
            return f"Nothing matches {words.listed(slips)}."
        is_empty = self._filters and are_all_runs and not self._has_selected
        return "No run of the period passes the filters." if is_empty else None


def _nodes_in(host_list: str) -> list[str]:
    try:
        return list(iter_hosts(host_list, _MOST_NODES))
    except ValueError as error:
        raise ConfigError(f"--node {host_list[:80]!r} is not a host list: {error}") from None


def _matcher(flag: str, names: Sequence[str]) -> Callable[[str], bool]:
    return matcher(names, any_case=flag in _IN_ANY_CASE)


def _test(flag: str, names: Sequence[str], tree: AccountTree) -> Callable[[ListedRun], bool]:
    matches = _matcher(flag, names)
    if flag == "branch":
        for name in names:
            if not any(map(_matcher(flag, [name]), tree.accounts)):
                hint = "; PrivateData may hide it from you" if tree.may_be_hidden else ""
                raise ConfigError(f"{not_one_of('account for --branch:', name, tree.accounts)}{hint}")
        return lambda run: any(map(matches, tree.lineage(run.account)))
    if flag == "node":
        has_match = lru_cache(maxsize=4096)(lambda nodes: any(map(matches, iter_hosts(nodes))))
        return lambda run: has_match(run.nodes)
    if flag == "name":  # a name such as step[1] or a,b must match itself
        matches = _matcher(flag, split_names(names))
        return lambda run: run.name in names or matches(run.name or "")
    return lambda run: matches(getattr(run, flag) or "")
