"""What the SDK collected from one reading."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry.sdk.metrics.export import Metric, MetricsData, ResourceMetrics, ScopeMetrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_slurm.export.instruments import SCOPE
from otel_slurm.export.prometheus.sections import Sections
from otel_slurm.version import __version__


@dataclass(frozen=True)
class Collection:
    resource: Resource
    metrics: Sequence[Metric]
    page: Sections = field(default_factory=dict)  # the same, as Prometheus text

    def as_metrics_data(self) -> MetricsData:
        scope = ScopeMetrics(InstrumentationScope(SCOPE, __version__), self.metrics, "")
        return MetricsData([ResourceMetrics(self.resource, [scope], self.resource.schema_url)])


def with_points(metric: Metric, points: Any) -> Metric:
    return replace(metric, data=replace(metric.data, data_points=points))
