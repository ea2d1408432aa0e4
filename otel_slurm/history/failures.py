"""What each node has done to jobs: the runs in a row that failed on it, and the work lost with it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.history.changes import Changes, FailureStreak
from otel_slurm.history.outages import DAY, OutageHistory
from otel_slurm.model.node_states import node_state
from otel_slurm.model.nodes import Outage
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.state.tables import Tables
from otel_slurm.support.grouping import group_by
from otel_slurm.support.text import pseudonym

_RUNS_WEIGHED_PER_USER = 3  # one mistyped array fails as often as it has tasks
_MOST_USERS = 100
_STREAK_KEPT = 30 * DAY  # for nodes that have left the cluster
NEAR_FAILURE = 10  # seconds between a node's failure and the end of its runs


class _Streak(Struct):
    runs: int = 0
    runs_by_user: dict[str, int] = {}  # by pseudonym, because users need only be told apart
    last: int = 0

    def summary(self) -> FailureStreak:
        weight = sum(min(runs, _RUNS_WEIGHED_PER_USER) for runs in self.runs_by_user.values())
        return FailureStreak(self.runs, len(self.runs_by_user), weight)


class NodeFailures:
    def __init__(self, tables: Tables, outages: OutageHistory) -> None:
        self._outages = outages
        self._streaks = tables.open("failure_streaks", str, _Streak)
        self._lost = tables.open("lost_work", tuple[str, int], dict[str, int])  # by node and minute

    def update(self, snapshot: Snapshot, changes: Changes) -> None:
        """Notes this reading's failures for each node.

        Also gives `failed_node` to the runs in `changes.runs_ended` that Slurm left without one.
        """
        now = int(snapshot.time)
        downtimes = _Downtimes(snapshot, self._outages)
        changes.runs_ended[:] = [_with_failed_node(run, downtimes, now) for run in changes.runs_ended]
        for run in sorted(changes.runs_ended, key=lambda run: run.end or now):
            end = run.end or now
            if run.state == "completed" and self._streaks.rows:
                for node in self._streaks.rows.keys() & _hosts(run):
                    self._streaks.pop(node)
            elif run.state == "node_fail":
                nodes = run.failed_node.split(",") if run.failed_node else []
                self._extend_streaks(nodes, run.user, end)
                self._add_lost_work(nodes, run, end)
            elif run.state in ("failed", "boot_fail"):  # other states say nothing about the node
                self._extend_streaks(_hosts(run), run.user, end)
        self._forget(now)

        changes.failure_streaks = {node: streak.summary() for node, streak in self._streaks.rows.items()}
        lost: dict[str, Counter[str]] = {}
        for (node, _), amounts in self._lost.rows.items():
            lost.setdefault(node, Counter()).update(amounts)
        changes.lost_in_last_day = lost

    def _extend_streaks(self, nodes: Iterable[str], user: str, end: int) -> None:
        for node in nodes:
            streak = self._streaks.rows.get(node) or _Streak()
            runs, who = dict(streak.runs_by_user), pseudonym(user, node)
            if user and (who in runs or len(runs) < _MOST_USERS):
                runs[who] = runs.get(who, 0) + 1
            self._streaks.put(node, _Streak(streak.runs + 1, runs, end))

    def _add_lost_work(self, nodes: list[str], run: Run, end: int) -> None:
        """Charges the run's resource-seconds to the nodes that failed.

        Nodes that failed together share the run, so that a sum over nodes counts it once.
        """
        for node in nodes:
            amounts = Counter(self._lost.rows.get((node, end // 60), {}))
            amounts.update({resource: amount * run.elapsed // len(nodes) for resource, amount in run.held()})
            self._lost.put((node, end // 60), dict(amounts))

    def _forget(self, now: int) -> None:
        for key in [key for key in self._lost.rows if key[1] * 60 < now - DAY]:
            self._lost.pop(key)
        for node in [node for node, streak in self._streaks.rows.items() if streak.last < now - _STREAK_KEPT]:
            self._streaks.pop(node)


class _Downtimes:
    """Tells which nodes were down at a time. Only a node that is down ends a run; a draining one does not."""

    def __init__(self, snapshot: Snapshot, outages: OutageHistory) -> None:
        self._snapshot = snapshot
        self._outages = outages

    def was_down(self, node: str, time: int) -> bool:
        # An outage has the state in which it began, while accounting has a row for each of its states.
        recorded = self._recorded.get(node, ())
        if any(abs(row.start - time) <= NEAR_FAILURE for row in recorded):
            return True
        is_still_down = node in self._down_now and not any(row.start > time for row in recorded)
        return any(
            outage.state == "down" or (outage.end is None and is_still_down)
            for outage in self._outages.of_node(node)
            if outage.start <= time + NEAR_FAILURE and (outage.end or time) >= time - NEAR_FAILURE
        )

    @cached_property
    def _recorded(self) -> Mapping[str, Sequence[Outage]]:
        return group_by((row for row in self._snapshot.outages if row.state == "down"), lambda row: row.node)

    @cached_property
    def _down_now(self) -> set[str]:
        return {node.name for node in self._snapshot.nodes if node_state(node) == "down"}


def _with_failed_node(run: Run, downtimes: _Downtimes, now: int) -> Run:
    """Gives the run the name of the node whose failure ended it.

    Slurm names the node from 23.02, and only in accounting. Several are joined by commas.
    """
    if run.state != "node_fail" or run.failed_node:
        return run
    hosts = _hosts(run)
    if len(hosts) > 1:
        hosts = [node for node in hosts if downtimes.was_down(node, run.end or now)]
    return replace(run, failed_node=",".join(hosts) or None)


def _hosts(run: Run) -> list[str]:
    try:
        return list(iter_hosts(run.nodes, most=run.resources.get("node", 1)))
    except ValueError:
        return []
