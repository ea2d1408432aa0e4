"""Slurm's metrics on an application's own MeterProvider.

    python examples/library.py [RECORDING]

It pushes to OTEL_EXPORTER_OTLP_ENDPOINT each minute, until it is interrupted.
"""

import contextlib
import sys
import threading

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

import otel_slurm

cluster = otel_slurm.Cluster(replay=sys.argv[1] if len(sys.argv) > 1 else None)
config = otel_slurm.Config(clusters=[cluster], enable=["users"])

reader = PeriodicExportingMetricReader(OTLPMetricExporter(max_export_batch_size=5000))
provider = MeterProvider(metric_readers=[reader], views=otel_slurm.views())

with otel_slurm.instrument(provider, config):
    provider.force_flush()  # the reader's own first export comes only after a whole interval
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
    provider.shutdown()
