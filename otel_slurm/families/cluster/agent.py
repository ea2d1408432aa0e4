"""The agent's own health: whether its numbers can be trusted, and whether they arrive."""

from collections.abc import Iterator, Mapping

from otel_slurm.engine.family import Family, FamilyContext, FamilyReport
from otel_slurm.engine.series import DeclaredMetric, Point
from otel_slurm.model.delivery import DeliveryCounts

family = Family("agent", "Whether the numbers can be trusted, and whether they arrive.")

UP = family.gauge(
    "slurm.agent.source.up", "", ("source",), "0 if the last attempt failed; its metrics are then absent."
)
AGE = family.gauge(
    "slurm.agent.source.age", "s", ("source",), "Time since the last success, at this reading."
)
DURATION = family.gauge("slurm.agent.source.duration", "s", ("source",), "How long the last attempt took.")
INCOMPLETE = family.amount(
    "slurm.agent.source.incomplete",
    "",
    ("source", "reason"),
    "1 when numbers are known to be incomplete; the log says why.",
)
SERIES = family.gauge("slurm.agent.series.count", "", ("family",), "Series in this reading.")
FOLDED = family.gauge(
    "slurm.agent.folded.count",
    "",
    ("family",),
    "Accounts, users, nodes or jobs that have no series of their own.",
)
HISTORY_LAG = family.gauge(
    "slurm.agent.history.lag",
    "s",
    (),
    "How far behind the present accounting has been read. Absent where history comes from readings alone.",
)
CLOCK_OFFSET = family.gauge(
    "slurm.agent.clock.offset",
    "s",
    (),
    "The agent's clock less the controller's, to the second. History and ages use the controller's.",
)
RELOADED = family.gauge(
    "slurm.agent.config.reload.successful",
    "",
    (),
    "0 if the last reload failed, so that older settings are running; the log says why.",
)
EXPORTS = family.counter(
    "slurm.agent.exports", "{reading}", ("destination", "outcome"), "Readings sent, rejected or dropped."
)
BACKLOG = family.gauge(
    "slurm.agent.export.backlog", "{reading}", ("destination",), "Readings that wait to be sent."
)
EVENT_EXPORTS = family.counter(
    "slurm.agent.export.events", "{event}", ("destination", "outcome"), "Events sent, rejected or dropped."
)
EVENT_BACKLOG = family.gauge(
    "slurm.agent.export.event.backlog",
    "{event}",
    ("destination",),
    "Events that wait to be sent, and endings that wait for their record in accounting.",
)


@family.reads()
def describe_agent(context: FamilyContext) -> Iterator[Point]:
    for source, status in context.view.status.items():
        yield UP, (source,), int(status.error is None)
        yield DURATION, (source,), round(status.duration, 3)
        if status.age is not None:
            yield AGE, (source,), round(status.age, 3)
    for shortfall in context.shortfalls:
        yield INCOMPLETE, (shortfall.source, shortfall.reason), 1
    if context.changes.lag is not None:
        yield HISTORY_LAG, (), context.changes.lag
    if context.view.host_ahead is not None:
        yield CLOCK_OFFSET, (), context.view.host_ahead
    if context.agent:
        yield RELOADED, (), int(context.agent.reload_worked)
        yield from _delivered(context.agent.readings, EXPORTS, BACKLOG)
        if context.agent.events:
            awaited = len(context.changes.runs_awaited)
            yield from _delivered(context.agent.events, EVENT_EXPORTS, EVENT_BACKLOG, awaited)


def _delivered(
    deliveries: Mapping[str, DeliveryCounts],
    exports: DeclaredMetric,
    backlog: DeclaredMetric,
    awaited: int = 0,
) -> Iterator[Point]:
    for destination, counts in deliveries.items():
        yield exports, (destination, "sent"), counts.sent
        yield exports, (destination, "rejected"), counts.rejected
        yield exports, (destination, "dropped"), counts.dropped
        yield backlog, (destination,), counts.backlog + awaited


@family.reports(SERIES, FOLDED)
def describe_families(reports: Mapping[str, FamilyReport]) -> Iterator[Point]:
    for name, report in reports.items():
        yield SERIES, (name,), report.series
        yield FOLDED, (name,), report.folded
        if report.failed:
            yield INCOMPLETE, (name, "internal_error"), 1
