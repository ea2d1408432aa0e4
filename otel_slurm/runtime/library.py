"""The agent's metrics on an application's own MeterProvider."""

import logging
import threading
import time
from collections.abc import Iterable
from types import TracebackType

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider
from opentelemetry.sdk.metrics.view import View

from otel_slurm.config import Config
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.spec import MetricSpec
from otel_slurm.export.instruments import SCOPE, UNLIMITED, attributes, register_observables
from otel_slurm.runtime.monitor import ClusterMonitor, open_cluster

log = logging.getLogger(__name__)

# Past its timeout the SDK throws the collection away, and counts its counters twice in the next.
_SHARE_OF_TIMEOUT = 0.6


class _CachedCluster:
    def __init__(
        self, monitor: ClusterMonitor, interval: float, histograms: dict[MetricSpec, Histogram]
    ) -> None:
        self.monitor = monitor
        self.reading: MetricSet | None = None
        self._interval = interval
        self._histograms = histograms
        self._due = 0.0
        self._thread: threading.Thread | None = None

    def refresh_if_due(self) -> threading.Thread | None:
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            # A little early, or a reader with the same interval would get every reading twice.
            self._due = time.monotonic() + 0.95 * self._interval
            self._thread = threading.Thread(target=self._refresh, name="otel-slurm", daemon=True)
            self._thread.start()
        return self._thread

    def _refresh(self) -> None:
        try:
            reading = self.monitor.take()
        except Exception:
            self.reading = None  # old numbers must not pass for new ones
            log.exception("a reading failed; please report this")
            return
        for point in reading.histograms:
            for value in point.added:
                self._histograms[point.metric].record(
                    value, attributes(reading.cluster, point.metric, point.key)
                )
        self.reading = reading


class Instrumentation:
    """What `instrument` returns. Close it, or use it in a `with` block, to stop reading Slurm."""

    def __init__(self, meter_provider: MeterProvider, config: Config) -> None:
        monitors = [open_cluster(config, cluster) for cluster in config.clusters]
        metrics = monitors[0].metrics
        histograms: dict[MetricSpec, Histogram] = {}
        self._clusters = [_CachedCluster(monitor, config.interval, histograms) for monitor in monitors]
        self._first = next(metric for metric in metrics if metric.kind != "histogram")
        self._pinned: list[MetricSet] = []
        meter = register_observables(meter_provider, metrics, self._readings)
        for metric in metrics:
            if metric.kind == "histogram":
                histograms[metric] = meter.create_histogram(
                    metric.name,
                    metric.unit,
                    metric.description,
                    explicit_bucket_boundaries_advisory=metric.bounds,
                )

    def close(self) -> None:
        clusters, self._clusters = self._clusters, []
        for cluster in clusters:
            cluster.monitor.close()

    def __enter__(self) -> "Instrumentation":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def _readings(self, metric: MetricSpec, options: CallbackOptions) -> Iterable[MetricSet]:
        # The SDK runs callbacks in order and under a lock, so the first picks the readings for all.
        if metric is self._first:
            deadline = time.monotonic() + options.timeout_millis / 1000 * _SHARE_OF_TIMEOUT
            for thread in filter(None, [cluster.refresh_if_due() for cluster in self._clusters]):
                thread.join(max(0, deadline - time.monotonic()))
            # A cluster that is slower than that gives its previous reading.
            self._pinned = [cluster.reading for cluster in self._clusters if cluster.reading]
        return self._pinned


def instrument(meter_provider: MeterProvider, config: Config | None = None) -> Instrumentation:
    """Registers Slurm's metrics. Their callbacks query Slurm, at most once in each `config.interval`.

    Create the provider with `views=otel_slurm.views()`. The server and destinations of `config` are not used.
    """
    return Instrumentation(meter_provider, config or Config())


def views() -> list[View]:
    """Lifts the SDK's limit of 2,000 series for each of the agent's instruments, and for no others."""
    return [View(meter_name=SCOPE, aggregation_cardinality_limit=UNLIMITED)]
