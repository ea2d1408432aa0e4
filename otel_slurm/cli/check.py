"""otel-slurm check"""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import click
from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint

from otel_slurm.cli.options import with_config
from otel_slurm.cli.single import read_once
from otel_slurm.config import Cluster, Config, Destination, Server
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.destination import attempt, open_sender
from otel_slurm.export.otlp.metrics import METRICS, encode_batches
from otel_slurm.export.otlp.sender import Accepted, Retryable
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer, PortInUse
from otel_slurm.export.resource import agent_resource
from otel_slurm.families.catalogue import choose_families
from otel_slurm.families.cluster.agent import SERIES
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.runtime import problem_log
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.support.errors import AgentError, SetupError
from otel_slurm.support.text import printable, redact

_OLDEST, _NEWEST = "22.05", "26.05"
_COLOURS = {"ok": "green", "note": "cyan", "warn": "yellow", "FAIL": "red"}


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "warn", "FAIL"]
    text: str
    remedy: str = ""


@with_config
def check(config: Config) -> int:
    """Try each source and destination, and say what is wrong and how to fix it."""
    choose_families(config)  # a wrong name is a usage error, not a finding
    problem_log.log.disabled = True  # the findings say the same
    failures = 0
    names = []
    for cluster in config.clusters:
        name, findings = _check_cluster(config, cluster)
        names.append(name)
        failures += _print(f"Cluster {name}", findings)
    for destination in config.all_destinations():
        failures += _print(f"Destination {destination.name}", [_check_destination(destination, names[0])])
    failures += _print("Server", [_check_server(config.server, bool(config.all_destinations()))])
    click.echo(f"{failures} failed" if failures else "Nothing failed")
    return int(failures > 0)


def _print(heading: str, findings: list[Finding]) -> int:
    click.secho(printable(heading), bold=True)
    for verdict, text, remedy in findings:
        click.echo(f"  {click.style(f'{verdict:4}', fg=_COLOURS[verdict])}  {printable(redact(text))}")
        if remedy:
            click.echo(f"        Remedy: {printable(redact(remedy))}")
    return sum(finding.verdict == "FAIL" for finding in findings)


def _check_cluster(config: Config, cluster: Cluster) -> tuple[str, list[Finding]]:
    try:
        monitor = ClusterMonitor(config, cluster, repeating=False)
    except SetupError as error:
        return cluster.name or "unknown", [Finding("FAIL", error.problem, error.remedy)]
    except AgentError as error:
        return cluster.name or "unknown", [Finding("FAIL", str(error), "correct the setting")]
    [snapshot] = read_once(monitor.poller)
    reading = monitor.evaluate(snapshot)
    return snapshot.cluster, [
        *_version(snapshot),
        *_sources(snapshot, monitor),
        *_privileges(snapshot),
        *_retention(snapshot, config.interval),
        *_series(reading, config.max_series),
    ]


def _version(snapshot: Snapshot) -> Iterator[Finding]:
    if version := snapshot.config.version:
        if _OLDEST <= version[:5] <= _NEWEST:
            yield Finding("ok", f"Slurm {version}")
        else:
            remedy = "compare `otel-slurm once` with squeue and sinfo"
            yield Finding("warn", f"Slurm {version} is outside the tested {_OLDEST} to {_NEWEST}", remedy)
    for controller in snapshot.ping:
        if not controller.up:
            yield Finding(
                "FAIL", f"the {controller.mode} controller is down", f"start slurmctld on {controller.host}"
            )


def _sources(snapshot: Snapshot, monitor: ClusterMonitor) -> Iterator[Finding]:
    for source in monitor.poller.sources:
        status = snapshot.status.get(source)
        if status is None:
            yield Finding(
                "note", f"{source}: this cluster or API does not offer it, so its metrics are absent"
            )
        elif status.error:
            yield Finding("FAIL", f"{source}: {status.error}", status.remedy)
        else:
            yield Finding("ok", f"{source}: read in {status.duration:.2f} s")


def _privileges(snapshot: Snapshot) -> Iterator[Finding]:
    for source, reason, remedy in snapshot.shortfalls:
        yield Finding(
            "FAIL" if reason == "private_data" else "warn", f"{source} is incomplete ({reason})", remedy
        )
    if snapshot.has("jobs") and not any(
        shortfall.reason == "private_data" for shortfall in snapshot.shortfalls
    ):
        certain = snapshot.config.hidden is not None
        yield Finding(
            "ok",
            "PrivateData hides nothing that is read" if certain else "no sign that PrivateData hides jobs",
        )


def _retention(snapshot: Snapshot, interval: float) -> Iterator[Finding]:
    age = snapshot.config.min_job_age
    if age is None:
        yield Finding("note", f"MinJobAge is unknown; it must be above the interval of {interval:g} s")
    elif 0 < age <= interval:
        text = f"MinJobAge ({age} s) is not above the interval ({interval:g} s), so endings would be missed"
        yield Finding("FAIL", text, "raise MinJobAge in slurm.conf, or lower the interval")
    else:
        yield Finding(
            "ok", f"MinJobAge ({age} s) keeps finished jobs for longer than the interval ({interval:g} s)"
        )


def _series(reading: MetricSet, max_series: int) -> Iterator[Finding]:
    counts = reading.series_by_family
    by_family = ", ".join(f"{family} {count}" for family, count in counts.items())
    yield Finding("ok", f"{sum(counts.values())} series of {max_series}: {by_family}")
    for family, setting in reading.limited_by.items():
        yield Finding(
            "warn", f"the family {family} is folded or cut", f"raise {setting}, or disable a family"
        )
    for metric in reading.dropped:
        yield Finding("warn", f"{metric.name} does not fit at all", "raise max_series, or disable a family")


def _check_destination(destination: Destination, cluster: str) -> Finding:
    try:
        outcome = attempt(open_sender(destination, METRICS), _test_request(cluster))
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the destination's settings")
    if isinstance(outcome, Accepted):
        return Finding("ok", f"{destination.endpoint} accepted a test export by {destination.protocol}")
    if isinstance(outcome, Retryable):
        remedy = (
            "start the receiver; check the endpoint, its port (usually 4318 for HTTP, 4317 for gRPC) and TLS"
        )
    else:
        remedy = "check the credentials and the endpoint against the receiver's own settings"
    return Finding("FAIL", f"{destination.endpoint}: {outcome.reason}", remedy)


def _test_request(cluster: str) -> bytes:
    """One point of a series of its own, which disturbs neither a running agent's data nor any alert."""
    point = NumberDataPoint({"cluster": cluster, "family": "check"}, 0, time.time_ns(), 1)
    metric = Metric(SERIES.name, SERIES.description, SERIES.unit, Gauge([point]))
    [request] = encode_batches(Collection(agent_resource("check"), [metric]), 1)
    return request


def _check_server(settings: Server, pushes: bool) -> Finding:
    if not settings.enabled:
        return (
            Finding("ok", "off")
            if pushes
            else Finding("FAIL", "off, and nothing is pushed", "add a destination")
        )
    try:
        with MetricsServer(settings, Page(), lambda: True) as server:
            return Finding("ok", f"can serve {server.url}")
    except PortInUse:
        return Finding(
            "warn", f"{settings.listen} is in use", "unless that is the agent itself, change --listen"
        )
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the [server] settings")
