"""Sends a destination a test export."""

import time

from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config import Destination
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.destination import attempt, open_sender
from otel_slurm.export.otlp.metrics import METRICS, encode_batches
from otel_slurm.export.otlp.sender import Accepted, Rejected, Retryable
from otel_slurm.export.resource import agent_resource
from otel_slurm.families.cluster.agent import SERIES
from otel_slurm.support.errors import AgentError


def check_destination(destination: Destination, cluster: str) -> list[Finding]:
    return [_try_metrics(destination, cluster)]


def _try_metrics(destination: Destination, cluster: str) -> Finding:
    try:
        outcome = attempt(open_sender(destination, METRICS), _test_request(cluster))
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the destination's settings")
    if isinstance(outcome, Accepted):
        accepted = f"{destination.endpoint} accepted a test export by {destination.protocol}"
        if outcome.warning:
            return Finding("warn", f"{accepted}, and said: {outcome.warning}")
        return Finding("ok", accepted)
    if isinstance(outcome, Retryable):
        remedy = (
            "start the receiver; check the endpoint, its port (usually 4318 for HTTP, 4317 for gRPC) and TLS"
        )
    elif isinstance(outcome, Rejected):
        remedy = "the receiver objects to the data: check its limits, and this host's clock"
    else:
        remedy = "check the credentials and the endpoint against the receiver's own settings"
    return Finding("FAIL", f"{destination.endpoint}: {outcome.reason}", remedy)


def _test_request(cluster: str) -> bytes:
    """One point of a series of its own, which disturbs neither a running agent's data nor any alert."""
    point = NumberDataPoint({"cluster": cluster, "family": "check"}, 0, time.time_ns(), 1)
    metric = Metric(SERIES.name, SERIES.description, SERIES.unit, Gauge([point]))
    [request] = encode_batches(Collection(agent_resource("check"), [metric]), 1)
    return request
