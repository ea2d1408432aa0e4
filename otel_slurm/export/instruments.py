"""Registers the declared metrics as observable instruments."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation

from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.engine.series import DeclaredMetric
from otel_slurm.version import __version__

SCOPE = "otel_slurm"
UNLIMITED = 10**9  # the series budget is the limit; the SDK's own counts every series it has ever seen

# Asked in each callback for the readings to report, one for each cluster.
MetricSets = Callable[[DeclaredMetric, CallbackOptions], Iterable[MetricSet]]


def register_observables(
    provider: MeterProvider, metrics: Iterable[DeclaredMetric], metric_sets: MetricSets
) -> Meter:
    """Histograms cannot be observed, and are left to the caller."""

    def observe(metric: DeclaredMetric, options: CallbackOptions) -> Iterator[Observation]:
        for metric_set in metric_sets(metric, options):
            for key, value in metric_set.series.get(metric, {}).items():
                # OTLP's integers have 64 bits; the memory that a huge array asks for can need more.
                yield Observation(
                    value if value < 2**63 else float(value), metric_set.attributes_of(metric, key)
                )

    meter = provider.get_meter(SCOPE, __version__)
    for metric in metrics:
        declaration = (metric.name, [partial(observe, metric)], metric.unit, metric.description)
        if metric.kind == "gauge":
            meter.create_observable_gauge(*declaration)
        elif metric.kind == "counter":
            meter.create_observable_counter(*declaration)
    return meter
