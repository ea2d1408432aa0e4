"""Logs a cluster's problems when they begin and end, and not at every reading."""

import logging
from collections.abc import Mapping, Sequence

from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.model.snapshot import Shortfall, SourceName, SourceStatus
from otel_slurm.support.text import without_numbers

log = logging.getLogger(__name__)


class ProblemLog:
    def __init__(self) -> None:
        self._errors: dict[str, str | None] = {}
        self._shortfalls: set[tuple[str, str]] = set()
        self._budget_problems: set[str] = set()
        self.cannot_save = False

    def of_bug(self, cluster: str) -> None:
        """Logs the exception that is being handled, unless the last reading failed too."""
        if ("history", "internal_error") not in self._shortfalls:
            log.exception("%s: counting failed, so this reading's changes are undone", cluster)

    def of_saving(self, cluster: str, error: Exception | None) -> None:
        if error and not self.cannot_save:
            log.error("%s; counters are withheld until it works again, and lose nothing", error)
        elif self.cannot_save and not error:
            log.info("%s: the state is saved again", cluster)
        self.cannot_save = error is not None

    def of_sources(
        self, cluster: str, statuses: Mapping[SourceName, SourceStatus], shortfalls: Sequence[Shortfall]
    ) -> None:
        for source, status in statuses.items():
            cause = status.error and without_numbers(status.error)
            if cause != self._errors.get(source):
                if cause:
                    log.error("%s: cannot read %s: %s", cluster, source, status.error)
                else:
                    log.info("%s: %s can be read again", cluster, source)
            self._errors[source] = cause
        for name, reason, remedy in shortfalls:
            if (name, reason) not in self._shortfalls:
                log.warning("%s: %s is incomplete (%s): %s", cluster, name, reason, remedy)
        self._shortfalls = {(name, reason) for name, reason, _ in shortfalls}

    def of_budget(self, metric_set: MetricSet) -> None:
        """Each only once, because a family at the edge of the budget would come and go."""
        problems = {
            f"the family {name} has more series than fit": key for name, key in metric_set.limited_by.items()
        }
        problems |= {
            f"{metric.name} does not fit and is left out": "max_series" for metric in metric_set.dropped
        }
        for problem, setting in problems.items():
            if problem not in self._budget_problems:
                log.warning("%s: %s; raise %s to keep all", metric_set.cluster, problem, setting)
        self._budget_problems.update(problems)
