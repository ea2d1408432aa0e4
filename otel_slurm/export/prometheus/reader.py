"""The official Prometheus reader, made to share what it collects with OTLP."""

import math
from typing import Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics.export import Metric, MetricsData
from prometheus_client import CollectorRegistry

from otel_slurm.export.instruments import SCOPE
from otel_slurm.export.prometheus.sections import Sections, sections_of


class SharingReader(PrometheusMetricReader):
    """Collects and renders in two steps, so that histograms can be added between them."""

    def __init__(self) -> None:
        self._own_registry = CollectorRegistry()
        self._observed: list[Metric] = []
        super().__init__(scope_info_enabled=False, registry=self._own_registry)

    def observe(self) -> list[Metric]:
        """Runs the provider's callbacks, and gives their metrics."""
        self.collect(math.inf)  # they do no I/O, and the SDK would time them by a clock that may jump
        observed, self._observed = self._observed, []
        return observed

    def render(self, data: MetricsData) -> Sections:
        """Gives `data` in Prometheus's text format."""
        super()._receive_metrics(data)
        return sections_of(self._own_registry)

    def shutdown(self, timeout_millis: float = 0, **kwargs: Any) -> None:
        """Stays in its own registry, so that it can still render after it has left a provider."""

    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 0, **kwargs: Any) -> None:
        """Keeps a collection. This is the hook that the SDK documents for a reader's subclasses."""
        for scope in metrics_data.resource_metrics[0].scope_metrics:
            if scope.scope.name == SCOPE:  # not the SDK's metrics about itself
                self._observed += scope.metrics
