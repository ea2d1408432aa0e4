"""Finds the names in include_ and exclude_ lists that the cluster does not have."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from otel_slurm.config.cluster_settings import ClusterSettings, NameFilter
from otel_slurm.config.patterns import is_pattern, matcher
from otel_slurm.model.snapshot import Shortfall, Snapshot

NO_MATCH = "no_match"  # the reason in slurm.agent.source.incomplete
_NAMES_SHOWN = 3


class Mismatch(NamedTuple):
    problem: str
    loses_numbers: bool  # False where the name may be there on purpose


def find_mismatches(
    settings: ClusterSettings, pools: Collection[str], queues: Collection[str]
) -> Iterator[Mismatch]:
    """Finds the names in the settings that match nothing.

    `pools` and `queues` are all that the cluster has, or empty if that is not known.
    """
    yield from _of_filter(settings.pool_filter, "partition", pools, settings.excludes_pool)
    if settings.queue_field == "partition":
        kept = settings.pools(tuple(pools))
        yield from _of_filter(settings.queue_filter, "partition", pools, settings.excludes_queue, kept)
    else:
        yield from _of_filter(settings.queue_filter, settings.queue_field, queues, settings.excludes_queue)


def losses(mismatches: Iterator[Mismatch]) -> str:
    """One line on those that make numbers short, or nothing."""
    return "; ".join(each.problem for each in mismatches if each.loses_numbers)


def _of_filter(
    lists: NameFilter,
    kind: str,
    known: Collection[str],
    excludes: Callable[[str], bool],
    candidates: Collection[str] = (),
) -> Iterator[Mismatch]:
    if not known:
        return
    leaves_nothing = all(map(excludes, candidates or known))
    if strays := _unmatched(lists.include, known, lists.any_case):
        # A list that several clusters share has names for the others too.
        is_wrong = leaves_nothing or not lists.is_shared
        yield Mismatch(_describe(f"include_{lists.key}", strays, kind, known), is_wrong)
    elif leaves_nothing:
        yield Mismatch(f"include_{lists.key} and exclude_{lists.key} leave no {kind}", True)
    if strays := _unmatched(lists.exclude, known, lists.any_case):
        yield Mismatch(_describe(f"exclude_{lists.key}", strays, kind, known), False)


def _unmatched(entries: Sequence[str], known: Collection[str], any_case: bool) -> list[str]:
    fold = str.lower if any_case else str
    names = set(map(fold, known))
    return [
        entry
        for entry in entries
        if not (any(map(matcher([entry], any_case), known)) if is_pattern(entry) else fold(entry) in names)
    ]


def _describe(key: str, strays: Sequence[str], kind: str, known: Collection[str]) -> str:
    shown = ", ".join(map(repr, strays[:_NAMES_SHOWN])) + (" and more" if len(strays) > _NAMES_SHOWN else "")
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(strays[0].lower(), by_lower_case, n=1)
    hint = f" (the nearest is {by_lower_case[nearest[0]]!r})" if nearest else ""
    return f"{key} has {shown}, which matches no {kind}{hint}"


def mismatches(snapshot: Snapshot, settings: ClusterSettings) -> Iterator[Mismatch]:
    if settings.excluded_values:
        yield from find_mismatches(settings, _pools(snapshot), known_queues(snapshot, settings))


def mismatch_shortfalls(snapshot: Snapshot, settings: ClusterSettings) -> list[Shortfall]:
    problem = losses(mismatches(snapshot, settings))
    return [Shortfall("settings", NO_MATCH, problem)] if problem else []


def known_queues(snapshot: Snapshot, settings: ClusterSettings) -> set[str]:
    """Every account or user. Empty without the fair-share tree, since one that has no jobs may be idle."""
    if not (settings.hides_users and snapshot.shares) or snapshot.is_short("shares", "private_data"):
        return set()
    if settings.queue_field == "user":
        in_tree = {share.user for share in snapshot.shares if share.user}
        return in_tree and in_tree | {job.spec.user for job in snapshot.jobs}
    return {share.account for share in snapshot.shares} | {job.spec.account for job in snapshot.jobs}


def _pools(snapshot: Snapshot) -> set[str]:
    """Every partition. The nodes tell of hidden ones, which older APIs leave out of their list."""
    if not snapshot.has("partitions") and "partitions" in {*snapshot.status, *snapshot.pending}:
        return set()
    of_nodes = {pool for node in snapshot.nodes for pool in node.partitions}
    return of_nodes | {partition.name for partition in snapshot.partitions}
