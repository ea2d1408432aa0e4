"""The history of node outages: from accounting's events where they can be read, and from the node list."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from otel_slurm.history import gaps
from otel_slurm.history.changes import Changes
from otel_slurm.model.node_states import FAULT_STATES, node_state
from otel_slurm.model.nodes import Node, Outage
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables
from otel_slurm.support.grouping import group_by

DAY = 86400
_OVERLAP = 600  # events reach the database late, with their original times


class OutageHistory:
    def __init__(self, tables: Tables, flags: gaps.Gaps, interval: float, max_catch_up: int) -> None:
        self._flags = flags
        self._interval = interval
        self._max_catch_up = max_catch_up
        self._outages = tables.open("outages", str, list[Outage])  # by node: those that last, or are recent
        self._times = tables.open("outage_times", str, int)  # of the last "events" and "nodes" that were read
        self._node_updates: int | None = None

    def since(self, now: int, accounted_until: int) -> int:
        """The time from which to ask accounting for the nodes' events.

        Those wait in the same queue of the controller as the records of runs, so they can be as late.
        """
        last = self._times.rows.get("events")
        if not last:
            return now - DAY
        return max(min(last, accounted_until), now - self._max_catch_up) - _OVERLAP

    def of_node(self, node: str) -> Sequence[Outage]:
        return self._outages.rows.get(node, ())

    def update(self, snapshot: Snapshot, origin: int, accounted_until: int, changes: Changes) -> None:
        now = int(snapshot.time)
        if snapshot.has("nodes"):
            is_hidden = snapshot.is_short("outages", "private_data")
            has_events = snapshot.has("outages") and not is_hidden
            recorded = group_by(snapshot.outages if has_events else (), lambda outage: outage.node)
            if "outages" in snapshot.fresh and has_events:
                for rows in recorded.values():
                    for outage in join_outages(rows):
                        self._add(outage, origin, changes)
                self._times.put("events", now)
            left_to_accounting = recorded.keys() if _events_are_current(snapshot) else ()
            changed_nodes = self._read_nodes(snapshot.nodes, left_to_accounting, now, origin, changes)
            if self._may_have_missed(snapshot, changed_nodes) and not (
                has_events or self._awaits_events(snapshot)
            ):
                self._flags.flag(gaps.MISSED_OUTAGES, now)
            self._times.put("nodes", now)
        # An outage that accounting may still report must be remembered, or it would count again.
        self._forget(min(now - DAY, self.since(now, accounted_until)))
        recent = {node: sum(o.start > now - DAY for o in known) for node, known in self._outages.rows.items()}
        changes.outages_in_last_day = {node: count for node, count in recent.items() if count}

    def _awaits_events(self, snapshot: Snapshot) -> bool:
        """Whether events have been read before, and the query for more is merely slow."""
        return "events" in self._times.rows and "outages" in snapshot.pending

    def _add(self, recorded: Outage, origin: int, changes: Changes) -> None:
        """Takes in an outage from accounting, which may be one that the node list has shown already."""
        known = self.of_node(recorded.node)
        same = next((outage for outage in known if _is_the_same(outage, recorded)), None)
        if same is None:
            self._outages.put(recorded.node, [*known, recorded])
            if recorded.start >= origin:
                changes.outages_started.append(recorded)
            if recorded.end and recorded.end >= origin:
                changes.outages_ended.append(recorded)
        elif recorded.end and recorded.end != same.end:
            self._end(same, recorded.end, changes)

    def _end(self, outage: Outage, end: int, changes: Changes) -> None:
        ended = replace(outage, end=end)
        self._outages.put(outage.node, [ended if o is outage else o for o in self.of_node(outage.node)])
        if outage.end is None:
            changes.outages_ended.append(ended)

    def _read_nodes(
        self, nodes: Sequence[Node], with_events: Iterable[str], now: int, origin: int, changes: Changes
    ) -> int:
        """Starts and ends outages by the node list, and returns how many nodes failed or recovered."""
        is_baseline, changed = "nodes" not in self._times.rows, 0
        faulty = {node.name: node for node in nodes if _is_out_of_service(node)}
        for name, node in faulty.items():
            known = self.of_node(name)
            if any(outage.end is None or outage.end >= now for outage in known):
                continue
            # A reason may be left over from an earlier outage, or be missing.
            earliest = max((outage.end or 0 for outage in known), default=0)
            start = max(node.reason_time or (origin - DAY if is_baseline else now), earliest)
            outage = Outage(name, start, None, node_state(node), node.reason)
            self._outages.put(name, [*known, outage])
            changed += 1
            if start >= origin or not is_baseline:
                changes.outages_started.append(outage)
        # Where accounting has events for a node, it will tell the true end.
        for name in self._outages.rows.keys() - faulty.keys() - set(with_events):
            for outage in self.of_node(name):
                if outage.end is None:
                    self._end(outage, now, changes)
                    changed += 1
        return changed

    def _may_have_missed(self, snapshot: Snapshot, changed_nodes: int) -> bool:
        """Whether an outage may have come and gone since the last reading.

        That is possible after a long gap, and when sdiag has counted two updates of nodes that no change
        explains.
        """
        before = self._node_updates
        calls = snapshot.diag.rpcs.get("REQUEST_UPDATE_NODE")
        self._node_updates = (calls.calls if calls else 0) if snapshot.has("diag") else None
        last = self._times.rows.get("nodes")
        if last and snapshot.time - last > max(3 * self._interval, 60):
            return True
        return before is not None and (self._node_updates or 0) - before >= changed_nodes + 2

    def _forget(self, before: int) -> None:
        for node, known in list(self._outages.rows.items()):
            kept = [outage for outage in known if outage.end is None or outage.end >= before]
            if not kept:
                self._outages.pop(node)
            elif len(kept) < len(known):
                self._outages.put(node, kept)


def _events_are_current(snapshot: Snapshot) -> bool:
    """Whether accounting's events are up to date.

    slurmdbd may answer while slurmctld cannot deliver to it, and then it learns of no outage's end.
    """
    is_delivered = snapshot.has("diag") and not snapshot.diag.stats.get("dbd_agent_queue_size")
    return is_delivered and "outages" in snapshot.fresh


def _is_out_of_service(node: Node) -> bool:
    """Whether the node is down or drained for a fault.

    `scontrol power down asap` drains a node too, but that is routine power saving.
    """
    state = node_state(node)
    return state in FAULT_STATES and (state == "down" or not node.flags & {"power_down", "power_drain"})


def join_outages(rows: Sequence[Outage]) -> Iterator[Outage]:
    """Joins accounting's rows into outages.

    A row that starts as the last one ends, with another state or reason, continues that outage.
    """
    first, *others = sorted(rows, key=lambda row: row.start)
    outage = last = first
    for row in others:
        touches = last.end is None or row.start <= last.end
        if touches and (row.state, row.reason) != (last.state, last.reason):
            outage = replace(outage, end=row.end)
        else:
            yield outage
            outage = row
        last = row
    yield outage


def _is_the_same(known: Outage, recorded: Outage) -> bool:
    starts_in_time = known.end is None or recorded.start < known.end
    ends_in_time = recorded.end is None or recorded.end > known.start
    return known.start == recorded.start or (starts_in_time and ends_in_time)
