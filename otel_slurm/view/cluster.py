"""The one view of a cluster that families, events and commands share."""

import re
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.model.accounts import Limit, Share
from otel_slurm.model.cluster import Partition, Reservation
from otel_slurm.model.nodes import Node
from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.model.snapshot import Snapshot, SourceName
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import Cohort, cohorts_of
from otel_slurm.view.idle.access import AccessRules
from otel_slurm.view.idle.claims import with_claims
from otel_slurm.view.node import NodeView

# Slurm calls a reservation that was given no name after its first account or user.
_NAMED_BY_SLURM = re.compile(r"(.+)_\d+")


def excludes_node(settings: ClusterSettings, node: Node) -> bool:
    """Whether all of the node's pools are excluded. A node without one is excluded only by include_pools."""
    if not node.partitions:
        return not settings.keeps_nodes_without_pool
    return all(map(settings.excludes_pool, node.partitions))


class ClusterView:
    """A snapshot without the pools, queues and users that the settings exclude.

    The snapshot itself is private, so that no reader can show what is excluded by mistake. The larger parts
    are worked out when they are first used.
    """

    def __init__(
        self, snapshot: Snapshot, settings: ClusterSettings, users_seen_before: Set[str] = frozenset()
    ) -> None:
        """`users_seen_before` are the `own_users` of earlier readings."""
        self._snapshot = snapshot
        self._users_seen_before = users_seen_before
        self.settings = settings
        self.now = int(snapshot.time)
        # These name no pool, queue or user, so they are as the Snapshot has them.
        self.cluster = snapshot.cluster
        self.time = snapshot.time
        self.replay_shift = snapshot.replay_shift
        self.host_ahead = snapshot.host_ahead
        self.status = snapshot.status
        self.config = snapshot.config
        self.licenses = snapshot.licenses
        self.controllers = snapshot.ping
        self.step_usage = snapshot.usage

    def has(self, source: SourceName) -> bool:
        """Whether the source was read. Otherwise its parts of the view are unknown, and not empty."""
        return self._snapshot.has(source)

    def is_short(self, source: SourceName, reason: str) -> bool:
        return self._snapshot.is_short(source, reason)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """Every job, grouped with those that are like it."""
        return cohorts_of(self._snapshot.jobs, self.settings)

    @cached_property
    def pending(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.state == "pending"]

    @cached_property
    def running(self) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.state == "running"]

    @cached_property
    def nodes(self) -> Sequence[Node]:
        """The nodes with their claims, without those that are only in excluded pools."""
        nodes = with_claims(self._snapshot)
        if not self.settings.excludes_pools:
            return nodes
        shown = (node for node in nodes if not excludes_node(self.settings, node))
        return [replace(node, partitions=self.settings.pools(node.partitions)) for node in shown]

    @cached_property
    def alike_nodes(self) -> list[tuple[Node, int]]:
        """One node for all with the same pools, features, state and use, and how many they are."""
        kind = attrgetter(
            *("base", "flags", "partitions", "features", "gres", "sockets", "owned", "claims"),
            *("cpus", "system_cpus", "allocated_cpus", "memory", "system_memory", "allocated_memory"),
        )
        return [(nodes[0], len(nodes)) for nodes in group_by(self.nodes, kind).values()]

    @cached_property
    def access(self) -> AccessRules:
        """The partitions' rules, which tell what is idle on a node."""
        return AccessRules(self._snapshot.partitions, self._snapshot.config)

    @cached_property
    def partitions(self) -> list[Partition]:
        return [pool for pool in self._snapshot.partitions if not self.settings.excludes_pool(pool.name)]

    @cached_property
    def pools(self) -> list[str]:
        """The name of every pool that any source knows of."""
        listed = (pool.name for pool in self.partitions)
        of_nodes = (pool for node, _ in self.alike_nodes for pool in node.partitions)
        of_jobs = (pool for cohort in self.cohorts for pool in cohort.pools)
        return sorted({*listed, *of_nodes, *of_jobs})

    @cached_property
    def account_shares(self) -> Mapping[str, Share]:
        excludes = self.settings.excludes_account
        return {s.account: s for s in self._snapshot.shares if s.user is None and not excludes(s.account)}

    @cached_property
    def account_parents(self) -> Mapping[str, str]:
        """The account tree. It has the excluded accounts too, since those below them may not be excluded."""
        return {share.account: share.parent for share in self._snapshot.shares if share.user is None}

    @cached_property
    def user_shares(self) -> list[Share]:
        excludes = self.settings.excludes_association
        return [s for s in self._snapshot.shares if s.user and not excludes(s.user, s.account, s.partition)]

    @cached_property
    def account_limits(self) -> list[Limit]:
        excludes = self.settings.excludes_account
        return [x for x in self._snapshot.limits if x.scope == "account" and not excludes(x.owner)]

    @cached_property
    def qos_limits(self) -> list[Limit]:
        """The limits of each QOS."""
        limits = [limit for limit in self._snapshot.limits if limit.scope == "qos"]
        if self.settings.hides_users:  # the use is the largest user's or account's, which may be hidden
            return [replace(x, used=None) if x.name.endswith(("PU", "PA")) else x for x in limits]
        return limits

    @cached_property
    def user_limits(self) -> list[Limit]:
        """The limits of the users who may be named."""

        def is_shown(limit: Limit) -> bool:
            if limit.scope == "qos":
                return self.shows_user(limit.user)
            return not self.settings.excludes_association(limit.user, limit.owner, limit.partition or None)

        return list(filter(is_shown, self._snapshot.user_limits))

    @cached_property
    def diag(self) -> Diag:
        """The scheduler's statistics, with the RPCs of only those users who may be named."""
        diag = self._snapshot.diag
        if not self.settings.hides_users:
            return diag
        return replace(
            diag, user_rpcs={user: n for user, n in diag.user_rpcs.items() if self.shows_user(user)}
        )

    @property
    def rpcs_with_hidden_users(self) -> Mapping[str, RpcTotal]:
        """Every user's RPCs, for the baselines of counters. Ask `shows_user` before naming one."""
        return self._snapshot.diag.user_rpcs

    @cached_property
    def this_node(self) -> NodeView:
        """What a node agent has read. In a cluster's agent it is empty."""
        return NodeView(self._snapshot, self.settings)

    @cached_property
    def reservations(self) -> list[Reservation]:
        """The reservations that are not over, without those that may be named after someone excluded."""
        current = [each for each in self._snapshot.reservations if not each.is_over(self.now)]
        if not self.settings.hides_users:
            return current
        users = {*self._snapshot.diag.user_rpcs, *(share.user for share in self._snapshot.shares)}

        def is_shown(reservation: Reservation) -> bool:
            named = _NAMED_BY_SLURM.fullmatch(reservation.name)
            if not named or named[1] == "root" or self.shows_user(named[1]):
                return True
            return not (named[1] in users or self.settings.excludes_queue(named[1]))

        return list(filter(is_shown, current))

    @cached_property
    def own_users(self) -> Set[str]:
        """The users who have had a job or an association in the queues that are not excluded."""
        with_jobs = (cohort.spec.user for cohort in self.cohorts)
        return {*self._users_seen_before, *with_jobs, *(str(share.user) for share in self.user_shares)}

    def shows_user(self, user: str) -> bool:
        """Whether the user may be named where Slurm's data has no account to go by."""
        if not self.settings.hides_users:
            return True
        if self.settings.queue_field == "user":
            return not self.settings.excludes_queue(user)
        return user in self.own_users
