"""The page at /. It is rendered only when it is asked for, from what the last readings left."""

import time
import traceback
from collections.abc import Callable, Sequence

from otel_slurm.engine.family import FamilyContext
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.model.delivery import DestinationStatus
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.overview.node import NodeOverview
from otel_slurm.overview.rows import first_rows
from otel_slurm.overview.status import Overview, Reading, Status, names_in
from otel_slurm.overview.trust import trust_in
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.web.rendering import compile_templates, render

_MOST_DESTINATIONS = 20
_MOST_CLUSTERS = 50
_KEPT_SECONDS = 1  # so that a flood of requests cannot take the CPU from readings and scrapes
_REFRESH_SECONDS = (5, 30)  # the shortest and the longest


class ReadingDraft:
    """Gathers what the page keeps of one reading, while that is taken."""

    def __init__(self, monitor: ClusterMonitor, snapshot: Snapshot) -> None:
        self._monitor = monitor
        self._knows_privacy, self._unanswered = snapshot.private_data is not None, snapshot.pending
        self._overview: Overview | None = None
        self._bug = ""  # as text, since an exception's frames would keep the job list alive

    def observe(self, context: FamilyContext, metric_set: MetricSet) -> None:
        """Runs in the middle of the reading, so it leaves any error for `finish` to raise."""
        try:
            if self._knows_privacy:
                self._overview = self._monitor.overview(context.view, metric_set)
        except Exception:
            self._bug = traceback.format_exc()

    def finish(self, metric_set: MetricSet) -> Reading:
        if self._bug:
            raise RuntimeError(self._bug)
        may_quote = self._knows_privacy and not self._monitor.settings.excluded_values
        trust, names = trust_in(metric_set, self._unanswered, may_quote), names_in(self._monitor.metrics)
        return Reading(metric_set.cluster, time.time(), time.monotonic(), trust, names, self._overview)


class StatusPage:
    """Use it only in the server's thread."""

    def __init__(
        self,
        clusters: Callable[[], Sequence[Status]],
        destinations: Callable[[], Sequence[DestinationStatus]],
    ) -> None:
        self._clusters, self._destinations = clusters, destinations
        self._kept: dict[str, bytes] = {}
        self._kept_until = 0.0
        compile_templates()

    def render(self, cluster: str) -> bytes | None:
        """The page of the cluster with this name, or None if there is none. Without a name, that of all."""
        if time.monotonic() >= self._kept_until:
            self._kept, self._kept_until = {}, time.monotonic() + _KEPT_SECONDS
        if cluster not in self._kept:
            everything = self._clusters()
            chosen = [status for status in everything if not cluster or status.name == cluster]
            if not chosen:
                return None
            self._kept[cluster] = self._html(chosen, has_siblings=len(everything) > 1).encode()
        return self._kept[cluster]

    def _html(self, clusters: Sequence[Status], has_siblings: bool) -> str:
        status = clusters[0]
        failing_first = sorted(self._destinations(), key=lambda destination: not destination.problem)
        shortest, longest = _REFRESH_SECONDS
        values = {
            "destinations": first_rows(failing_first, _MOST_DESTINATIONS, lambda each: each),
            "refresh": round(min(max(status.interval if status.reading else 0, shortest), longest)),
            "reload_worked": all(each.reload_worked for each in clusters),
        }
        if len(clusters) > 1:
            rows = first_rows(sorted(clusters, key=_is_well), _MOST_CLUSTERS, lambda each: each)
            return render("status_of_clusters.html", clusters=rows, **values)
        is_node = status.reading and isinstance(status.reading.overview, NodeOverview)
        template = "status_of_node.html" if is_node else "status_of_cluster.html"
        return render(template, status=status, has_siblings=has_siblings, **values)


def _is_well(status: Status) -> bool:
    return bool(status.reading and not (status.is_late or status.reading.trust.failed))
