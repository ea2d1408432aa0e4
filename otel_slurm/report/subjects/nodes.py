"""The outages of nodes, and the work that was lost with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from otel_slurm.history.failures import NEAR_FAILURE
from otel_slurm.history.outages import join_outages
from otel_slurm.model.nodes import Outage
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.grouping import TIME_KEYS, UNKNOWN
from otel_slurm.report.period import Period
from otel_slurm.report.source import unreadable_in
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Column, Row, Table
from otel_slurm.slurm.failures import AccessDenied
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.support.errors import ConfigError, SourceError
from otel_slurm.support.grouping import group_by

_COLUMNS = [
    Column("outages", "outages", "count"),
    Column("outage_seconds", "hours out", "hours"),
    Column("availability", "available", "fine_share"),
    Column("runs_killed", "runs killed", "count"),
    Column("lost_cpu_seconds", "CPU-hours lost", "hours"),
    Column("lost_gpu_seconds", "GPU-hours lost", "hours", is_optional=True),
    Column("last_reason", "last reason", "text"),
]


class Nodes(Subject):
    only_states = ("node_fail",)
    records = ("Job", "Event")

    def __init__(self, context: ReportContext, keys: Sequence[str] | None = None) -> None:
        keys = context.request.by if keys is None else keys
        if others := [key for key in keys if key not in TIME_KEYS]:
            raise ConfigError(
                f"`report nodes` has a row for each node, so --by takes day or month, not {others[0]}"
            )
        self._context = context
        self._grouping = context.grouping(*keys)
        calendar = context.calendar(keys)
        by_key = group_by(zip(calendar.days, calendar.slices, strict=True), lambda one: self._key(one[0]))
        self._stretches = {key: Period(days[0][1].start, days[-1][1].end) for key, days in by_key.items()}
        self._day_of = calendar.day_of
        self._events = group_by(self._read_events(), lambda event: event.node)
        self._lost: dict[tuple[str, tuple[str, ...]], Counter[str]] = defaultdict(Counter)
        self._runs_killed = 0

    def add(self, runs: list[ListedRun]) -> None:
        for run in runs:
            if run.state == "node_fail" and run.start and run.end and self._context.period.holds(run.end):
                self._add_killed(run, self._key(self._day_of(run.end)))

    def tables(self) -> dict[str, Table]:
        names = sorted(filter(self._is_selected, {*self._events, *(node for node, _ in self._lost)}))
        outages = {node: list(join_outages(self._events[node])) for node in names if node in self._events}
        rows = [row for node in names for row in self._rows(node, outages.get(node, ()))]
        if not self._grouping.keys:
            rows.sort(key=lambda row: (row["lost_cpu_seconds"], row["outage_seconds"] or 0), reverse=True)
        period, today = self._context.period, self._context.source.nodes
        all_nodes = {*outages, *(node.name for node in today or () if self._is_selected(node.name))}
        seconds = sum(row["outage_seconds"] or 0 for row in rows)
        lacks_gpus = any(lost["runs_without_gpus"] for lost in self._lost.values())
        total = {
            "outages": sum(_is_in(outage, period) for of_node in outages.values() for outage in of_node),
            "outage_seconds": seconds,
            "availability": _availability(seconds, len(all_nodes) * self._known_seconds(period))
            if today
            else None,
            "runs_killed": self._runs_killed,
            "lost_cpu_seconds": sum(row["lost_cpu_seconds"] for row in rows),
            "lost_gpu_seconds": None if lacks_gpus else sum(row["lost_gpu_seconds"] for row in rows),
        }
        columns = [Column("node", "node", "text"), *self._grouping.columns, *_COLUMNS]
        return {"nodes": Table(columns, rows, total)}

    def _key(self, day: str) -> tuple[str, ...]:
        return tuple(day if key == "day" else day[:7] for key in self._grouping.keys)

    def _known_seconds(self, period: Period) -> int:
        return period.overlap(self._known_since, None)

    @cached_property
    def _known_since(self) -> int:
        """Before accounting's first event the cluster did not exist, or its events have been purged."""
        if not (sizes := self._context.gpus.sizes):
            return 0
        return min([sizes[0].start, *(event.start for events in self._events.values() for event in events)])

    def _read_events(self) -> list[Outage]:
        source, period = self._context.source, self._context.period
        try:
            found = source.ask(partial(source.backend.outages, period.start, period.end + NEAR_FAILURE))
            if not source.facts.is_privileged and "events" in (source.facts.private_data or ()):
                raise AccessDenied
        except AccessDenied:
            raise SourceError("PrivateData in slurmdbd.conf shows node events only to operators") from None
        if problem := unreadable_in(found):
            source.note("unreadable_events", f"Some node events are unreadable: {problem}.")
        return found.value

    def _is_selected(self, name: str) -> bool:
        selection = self._context.selection
        if "partition" not in self._context.request.filters or name == UNKNOWN:
            return selection.has("node", name)
        return selection.has("node", name) and selection.has("partition", *self._partitions.get(name, ()))

    @cached_property
    def _partitions(self) -> dict[str, tuple[str, ...]]:
        if (nodes := self._context.source.nodes) is None:
            raise SourceError("--partition needs the controller's list of nodes, which could not be read")
        return {node.name: node.partitions for node in nodes}

    def _add_killed(self, run: ListedRun, key: tuple[str, ...]) -> None:
        """Nodes that failed together share the run's hours, so that a sum over nodes counts them once."""
        nodes = self._failed_nodes(run) or [UNKNOWN]
        self._runs_killed += any(map(self._is_selected, nodes))
        for position, node in enumerate(nodes):
            lost = self._lost[node, key]
            lost["runs"] += 1
            lost["runs_without_gpus"] += self._context.gpus.is_unknown(run)
            for resource in ("cpu", "gpu"):
                lost[resource] += (run.resources.get(resource, 0) * run.elapsed + position) // len(nodes)

    def _failed_nodes(self, run: ListedRun) -> list[str]:
        """Slurm names the node from 23.02 on. Before that, it is those that went down as the run ended."""
        nodes, end = expand_hosts(run.failed_node or run.nodes), run.end or 0
        if len(nodes) == 1:
            return nodes
        downs = (event for node in nodes for event in self._events.get(node, ()) if event.state == "down")
        around = (
            event for event in downs if event.start - NEAR_FAILURE <= end <= (event.end or end) + NEAR_FAILURE
        )
        return sorted({event.node for event in around})

    def _rows(self, node: str, outages: Sequence[Outage]) -> Iterator[Row]:
        for key, stretch in self._stretches.items():
            inside = [outage for outage in outages if _is_in(outage, stretch)]
            lost = self._lost.get((node, key), Counter())
            if not (inside or lost):
                continue
            seconds = sum(stretch.overlap(outage.start, outage.end) for outage in inside)
            events = [event for event in self._events.get(node, ()) if _is_in(event, stretch)]
            yield {"node": node} | self._grouping.row(
                key,
                outages=None if node == UNKNOWN else len(inside),
                outage_seconds=None if node == UNKNOWN else seconds,
                availability=None
                if node == UNKNOWN
                else _availability(seconds, self._known_seconds(stretch)),
                runs_killed=lost["runs"],
                lost_cpu_seconds=lost["cpu"],
                lost_gpu_seconds=None if lost["runs_without_gpus"] else lost["gpu"],
                last_reason=max(events, key=lambda event: event.start).reason if events else None,
            )


def _is_in(outage: Outage, period: Period) -> bool:
    return period.holds(outage.start) or period.overlap(outage.start, outage.end) > 0


def _availability(seconds_out: int, seconds: int) -> float | None:
    return round(1 - seconds_out / seconds, 6) if seconds else None
