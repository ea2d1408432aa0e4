"""Sends a destination a test export of each of its signals."""

import time

from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config import Destination
from otel_slurm.events.records import Event, EventBatch
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.destination import attempt, open_sender
from otel_slurm.export.otlp.logs import LOGS, encode_events
from otel_slurm.export.otlp.metrics import METRICS, encode_batches
from otel_slurm.export.otlp.sender import Accepted, remedy_for
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.resource import agent_resource
from otel_slurm.families.cluster.agent import SERIES
from otel_slurm.support.errors import AgentError


def check_destination(destination: Destination, cluster: str) -> list[Finding]:
    findings = []
    if "metrics" in destination.signals:
        findings.append(_try(destination, METRICS, _test_point(cluster), "a test export"))
    if "logs" in destination.signals:
        findings.append(_try(destination, LOGS, _test_event(cluster), "a test event"))
    return findings


def _try(destination: Destination, signal: Signal, request: bytes, what: str) -> Finding:
    try:
        outcome = attempt(open_sender(destination, signal), request)
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the destination's settings")
    if isinstance(outcome, Accepted):
        accepted = f"{destination.endpoint} accepted {what} by {destination.protocol}"
        if outcome.warning:
            return Finding("warn", f"{accepted}, and said: {outcome.warning}")
        return Finding("ok", accepted)
    where = destination.endpoint if signal is METRICS else f"{destination.endpoint} ({signal.name})"
    return Finding("FAIL", f"{where}: {outcome.reason}", remedy_for(outcome, signal))


def _test_point(cluster: str) -> bytes:
    """One point of a series of its own, which disturbs neither a running agent's data nor any alert."""
    point = NumberDataPoint({"cluster": cluster, "family": "check"}, 0, time.time_ns(), 1)
    metric = Metric(SERIES.name, SERIES.description, SERIES.unit, Gauge([point]))
    [request] = encode_batches(Collection(agent_resource("check"), [metric]), 1)
    return request


def _test_event(cluster: str) -> bytes:
    now = int(time.time())
    body = "otel-slurm check sent this test event."
    event = Event(
        "slurm.agent.check", f"{cluster}/{now}/agent.check", now, "INFO", body, {"cluster": cluster}
    )
    return encode_events(EventBatch([event], now, "check"))
