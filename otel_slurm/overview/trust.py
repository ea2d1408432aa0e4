"""Whether a reading's numbers can be trusted: how each source did, and what is known to be incomplete."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.model.snapshot import SOURCES, SourceName, SourceStatus
from otel_slurm.support.text import redact

# The errors of these two name no job, user, account, partition or compute node.
_HARMLESS_SOURCES = ("config", "ping")
_ERROR_IS_IN_THE_LOG = "the agent's log has the error"
_REMEDY_IS_IN_THE_LOG = "the agent's log has the cause and the remedy"


class SourceReport(NamedTuple):
    name: str
    error: str | None
    remedy: str
    duration: float


class Flag(NamedTuple):
    problem: str
    remedy: str


class Trust(NamedTuple):
    sources: Sequence[SourceReport]
    unanswered: Sequence[str]  # the sources whose first query is still under way
    flags: Sequence[Flag]
    cuts: Sequence[Flag]  # of the series; the page's own numbers are whole all the same

    @property
    def failed(self) -> list[SourceReport]:
        return [source for source in self.sources if source.error]


def trust_in(metric_set: MetricSet, unanswered: Iterable[str], may_quote: bool) -> Trust:
    """Without `may_quote`, messages stay in the log, since they can hold a name that is to be hidden."""

    def report(name: SourceName, status: SourceStatus) -> SourceReport:
        error = status.error and redact(status.error)
        if error and not (may_quote or name in _HARMLESS_SOURCES):
            error = _ERROR_IS_IN_THE_LOG
        return SourceReport(name, error, status.remedy, status.duration)

    flags = [
        Flag(f"{source} is incomplete ({reason})", redact(remedy) if may_quote else _REMEDY_IS_IN_THE_LOG)
        for source, reason, remedy in metric_set.shortfalls
    ]
    sources = [report(name, metric_set.status[name]) for name in SOURCES if name in metric_set.status]
    return Trust(sources, sorted(unanswered), list(dict.fromkeys(flags)), list(budget_flags(metric_set)))


def budget_flags(metric_set: MetricSet) -> Iterator[Flag]:
    """The families and metrics that have lost series to a cardinality limit."""
    for family, setting in metric_set.limited_by.items():
        yield Flag(f"the family {family} has more series than fit", f"raise {setting}, or disable a family")
    for metric in metric_set.dropped:
        yield Flag(f"{metric.name} does not fit at all", "raise max_series, or disable a family")
