"""The agent's metrics on an application's own MeterProvider."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from types import TracebackType
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider
from opentelemetry.sdk.metrics.view import View

from otel_slurm.config import Config
from otel_slurm.config.cautions import SHORTEST_INTERVAL, at_safe_pace, reads_slurm
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.series import DeclaredMetric
from otel_slurm.export.instruments import SCOPE, UNLIMITED, register_observables
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.opening import open_cluster
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

# Past its timeout the SDK throws the collection away, and counts its counters twice in the next.
_SHARE_OF_TIMEOUT = 0.6


class _CachedCluster:
    def __init__(
        self, monitor: ClusterMonitor, pause: float, histograms: dict[DeclaredMetric, Histogram]
    ) -> None:
        self.monitor = monitor
        self.metric_set: MetricSet | None = None
        self._pause = pause
        self._histograms = histograms
        self._due = 0.0
        self._thread: threading.Thread | None = None

    def refresh_if_due(self) -> threading.Thread | None:
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = time.monotonic() + self._pause
            self._thread = threading.Thread(target=self._refresh, name="otel-slurm", daemon=True)
            self._thread.start()
        return self._thread

    def _refresh(self) -> None:
        try:
            metric_set = self.monitor.take()
        except Exception:
            self.metric_set = None  # old numbers must not pass for new ones
            log.exception("a reading failed; please report this")
            return
        for point in metric_set.histograms:
            for value in point.added:
                self._histograms[point.metric].record(
                    value, metric_set.attributes_of(point.metric, point.key)
                )
        self.metric_set = metric_set


class _Instruments:
    """One provider's instruments. The SDK never removes one, and keeps the callback that it was made with,
    so they outlast an Instrumentation and serve the next."""

    def __init__(self) -> None:
        self.clusters: list[_CachedCluster] = []
        self.histograms: dict[DeclaredMetric, Histogram] = {}
        self._observed: list[DeclaredMetric] = []  # in the order of their callbacks
        self._pinned: list[MetricSet] = []

    def register(self, provider: MeterProvider, metrics: Sequence[DeclaredMetric]) -> None:
        observed = [metric for metric in metrics if metric.kind != "histogram"]
        if not observed:
            raise ConfigError("only histograms are on, and they have no callback that would read Slurm")
        new = [metric for metric in observed if metric not in self._observed]
        self._observed += new
        meter = register_observables(provider, new, self._readings)
        for metric in metrics:
            if metric.kind == "histogram" and metric not in self.histograms:
                self.histograms[metric] = meter.create_histogram(
                    metric.name,
                    metric.unit,
                    metric.description,
                    explicit_bucket_boundaries_advisory=metric.bounds,
                )

    def _readings(self, metric: DeclaredMetric, options: CallbackOptions) -> Iterable[MetricSet]:
        # The SDK runs callbacks in order and under a lock, so the first picks the readings for all.
        if metric is self._observed[0]:
            clusters = self.clusters
            deadline = time.monotonic() + options.timeout_millis / 1000 * _SHARE_OF_TIMEOUT
            for thread in filter(None, [cluster.refresh_if_due() for cluster in clusters]):
                thread.join(max(0, deadline - time.monotonic()))
            # A cluster that is slower than that gives its previous reading.
            self._pinned = [cluster.metric_set for cluster in clusters if cluster.metric_set]
        return self._pinned


_instruments: WeakKeyDictionary[MeterProvider, _Instruments] = WeakKeyDictionary()
_instruments_lock = threading.Lock()


class Instrumentation:
    """What `instrument` returns. Close it, or use it in a `with` block, to stop reading Slurm."""

    def __init__(self, meter_provider: MeterProvider, config: Config) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"config must be a Config, not {type(config).__name__}; see load_config")
        config, cautions = at_safe_pace(config)
        for caution in cautions:
            log.warning("%s", caution)
        if config.state_dir:
            log.warning("state_dir is for the agent; the library's counters start at 0")
        # A little early, or a reader with the same interval would get every reading twice.
        pause = max(0.95 * config.interval, SHORTEST_INTERVAL if reads_slurm(config) else 0)
        with _instruments_lock:
            instruments = self._instruments = _instruments.setdefault(meter_provider, _Instruments())
            if instruments.clusters:
                raise ConfigError(
                    "this provider is instrumented already; close that first, or give one Config all clusters"
                )
            monitors = [open_cluster(config, cluster) for cluster in config.clusters]
            instruments.register(meter_provider, monitors[0].metrics)
            self._clusters = [_CachedCluster(monitor, pause, instruments.histograms) for monitor in monitors]
            instruments.clusters = self._clusters

    def close(self) -> None:
        with _instruments_lock:
            clusters, self._clusters = self._clusters, []
            if clusters:
                self._instruments.clusters = []
        for cluster in clusters:
            cluster.monitor.close()

    def __enter__(self) -> "Instrumentation":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def instrument(meter_provider: MeterProvider, config: Config | None = None) -> Instrumentation:
    """Registers Slurm's metrics. Their callbacks query Slurm, at most once in each `config.interval`.

    Create the provider with `views=otel_slurm.views()`. The server, destinations and state_dir are not used.
    """
    return Instrumentation(meter_provider, Config() if config is None else config)


def views() -> list[View]:
    """Lifts the SDK's limit of 2,000 series for the agent's instruments.

    The SDK makes a stream for every view that matches. So an application with views of its own for these
    instruments leaves this one out, and gives its readers `cardinality_limits` instead.
    """
    return [View(meter_name=SCOPE, aggregation_cardinality_limit=UNLIMITED)]
