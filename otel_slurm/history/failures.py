"""What each node has done to jobs: the runs in a row that failed on it, and the work lost with it."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from otel_slurm.history.changes import Changes, FailureStreak
from otel_slurm.history.outages import DAY, OutageHistory
from otel_slurm.model.runs import Run
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.state.tables import Tables

# A run that is cancelled, preempted, or out of time or memory says nothing about its node.
_FAILURES = ("failed", "node_fail", "boot_fail")
_MOST_USERS = 100
_STREAK_KEPT = 30 * DAY  # for nodes that have left the cluster
_NEAR = 10  # seconds between a node's failure and the end of its runs


class _Streak(Struct):
    runs: int = 0
    users: set[str] = set()
    last: int = 0


class NodeFailures:
    def __init__(self, tables: Tables, outages: OutageHistory) -> None:
        self._outages = outages
        self._streaks = tables.open("failure_streaks", str, _Streak)
        self._lost = tables.open("lost_work", tuple[str, int], dict[str, int])  # by node and minute

    def update(self, now: int, changes: Changes) -> None:
        for run in sorted(changes.ended, key=lambda run: run.end or now):
            end = run.end or now
            if run.state == "completed" and self._streaks.rows:
                for node in self._streaks.rows.keys() & _hosts(run):
                    self._streaks.pop(node)
            elif run.state in _FAILURES:
                nodes = self._failed_nodes(run, end) if run.state == "node_fail" else _hosts(run)
                self._extend_streaks(nodes, run.user, end)
                if run.state == "node_fail":
                    self._add_lost_work(nodes, run, end)
        self._forget(now)

        streaks = self._streaks.rows.items()
        changes.failure_streaks = {node: FailureStreak(s.runs, len(s.users)) for node, s in streaks}
        lost: dict[str, Counter[str]] = {}
        for (node, _), amounts in self._lost.rows.items():
            lost.setdefault(node, Counter()).update(amounts)
        changes.lost_in_last_day = lost

    def _failed_nodes(self, run: Run, end: int) -> list[str]:
        """Before 23.02 Slurm does not name the node, so it is the one that was out of service then."""
        hosts = [run.failed_node] if run.failed_node else _hosts(run)
        if len(hosts) == 1:
            return hosts
        return [
            node
            for node in hosts
            for outage in self._outages.of_node(node)[-1:]
            if outage.start <= end + _NEAR and (outage.end or end) >= end - _NEAR
        ]

    def _extend_streaks(self, nodes: Iterable[str], user: str, end: int) -> None:
        for node in nodes:
            streak = self._streaks.rows.get(node) or _Streak()
            streak.runs, streak.last = streak.runs + 1, end
            if len(streak.users) < _MOST_USERS:
                streak.users.add(user)
            self._streaks.put(node, streak)

    def _add_lost_work(self, nodes: list[str], run: Run, end: int) -> None:
        """Nodes that failed together share the run, so that a sum over nodes counts it once."""
        for node in nodes:
            amounts = Counter(self._lost.rows.get((node, end // 60), {}))
            amounts.update({resource: amount * run.elapsed // len(nodes) for resource, amount in run.held()})
            self._lost.put((node, end // 60), dict(amounts))

    def _forget(self, now: int) -> None:
        for key in [key for key in self._lost.rows if key[1] * 60 < now - DAY]:
            self._lost.pop(key)
        for node in [node for node, streak in self._streaks.rows.items() if streak.last < now - _STREAK_KEPT]:
            self._streaks.pop(node)


def _hosts(run: Run) -> list[str]:
    try:
        return list(iter_hosts(run.nodes, most=run.resources.get("node", 1)))
    except ValueError:
        return []
