"""otel-slurm check"""

import logging
from collections.abc import Iterator
from typing import Literal, NamedTuple

import click

from otel_slurm.catalogue import choose_families
from otel_slurm.cli.options import with_config
from otel_slurm.cli.single import read_once
from otel_slurm.config import Cluster, Config, Destination, Server
from otel_slurm.errors import AgentError
from otel_slurm.export.destination import send_test_point
from otel_slurm.export.page import Page
from otel_slurm.export.sender import Accepted, Away
from otel_slurm.export.server import MetricsServer
from otel_slurm.metrics.meter import Reading
from otel_slurm.model import Snapshot
from otel_slurm.text import printable, redact
from otel_slurm.watch import Watch

_OLDEST, _NEWEST = "22.05", "26.05"
_COLOURS = {"ok": "green", "note": "cyan", "warn": "yellow", "FAIL": "red"}
_REMEDIES = {
    "token": "get a new one with `scontrol token`, or set token_file or token_command so that it is renewed",
    "timeout": "see whether slurmctld answers `scontrol ping`; if it is only slow, raise timeout",
    "Unable to contact": "start slurmctld, or check SlurmctldHost in the slurm.conf that the agent uses",
    "unge": "start munged on this host, with the cluster's key",
    "denied": "give the agent's user AdminLevel=Operator, or run it as SlurmUser",
    "configuration source": "set slurm_conf, or SLURM_CONF, to the cluster's slurm.conf",
    "cannot reach": "start slurmrestd, or check its url",
}


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "warn", "FAIL"]
    text: str
    remedy: str = ""


@click.command()
@with_config
def check(config: Config) -> int:
    """Try each source and destination, and say what is wrong and how to mend it."""
    choose_families(config)  # a wrong name is a usage error, not a finding
    logging.getLogger("otel_slurm.watch").disabled = True  # the findings say the same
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
        watch = Watch(config, cluster, repeating=False)
    except AgentError as error:
        problem, _, remedy = str(error).partition("; ")
        return cluster.name or "unknown", [Finding("FAIL", problem, remedy or "correct the setting")]
    [snapshot] = read_once(watch.reader)
    reading = watch.measure(snapshot)
    return snapshot.cluster, [
        *_version(snapshot),
        *_sources(snapshot, watch),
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


def _sources(snapshot: Snapshot, watch: Watch) -> Iterator[Finding]:
    for source in watch.reader.sources:
        status = snapshot.status.get(source)
        if status is None:
            yield Finding(
                "note", f"{source}: this cluster or API does not offer it, so its metrics are absent"
            )
        elif status.error:
            known = (remedy for sign, remedy in _REMEDIES.items() if sign in status.error)
            remedy = next(
                known, "repeat the query as the agent's user; docs/troubleshooting.md has the usual causes"
            )
            yield Finding("FAIL", f"{source}: {status.error}", remedy)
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


def _series(reading: Reading, max_series: int) -> Iterator[Finding]:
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
        outcome = send_test_point(destination, cluster)
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the destination's settings")
    if isinstance(outcome, Accepted):
        return Finding("ok", f"{destination.endpoint} accepted a test export by {destination.protocol}")
    if isinstance(outcome, Away):
        remedy = (
            "start the receiver; check the endpoint, its port (usually 4318 for HTTP, 4317 for gRPC) and TLS"
        )
    else:
        remedy = "check the credentials and the endpoint against the receiver's own settings"
    return Finding("FAIL", f"{destination.endpoint}: {outcome.reason}", remedy)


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
    except AgentError as error:
        if "already in use" in str(error):
            return Finding(
                "warn", f"{settings.listen} is in use", "unless that is the agent itself, change --listen"
            )
        return Finding("FAIL", str(error), "correct the [server] settings")
