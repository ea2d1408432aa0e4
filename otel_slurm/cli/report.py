"""otel-slurm report"""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from otel_slurm.cli.options import DEMO, only_cluster, question_with_config
from otel_slurm.cli.signals import exit_on_sigterm
from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.report.build import Progress, build_report
from otel_slurm.report.context import Request
from otel_slurm.report.formats.cells import GENERATED
from otel_slurm.report.formats.data import write_csv, write_json
from otel_slurm.report.grouping import parse_keys
from otel_slurm.report.period import PeriodFlags
from otel_slurm.report.selection import parse_filters
from otel_slurm.report.table import Report
from otel_slurm.slurm.connect import connect
from otel_slurm.slurm.period_backend import PeriodBackend, connect_for_periods
from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import printable, redact

_SUBJECTS = ("usage", "efficiency", "waits", "nodes", "jobs")
_FILTERS = {
    "account": "Only these accounts. Each filter takes a list with commas, and patterns such as 'ml-*'.",
    "branch": "Only these accounts, and all below them.",
    "user": "Only these users.",
    "partition": "Only these partitions.",
    "qos": "Only these QOS.",
    "node": "Only runs on any of these nodes, such as gpu[01-04].",
    "name": "Only jobs with these names.",
    "state": "Only runs in these states, such as failed,timeout.",
}


def _filter_options(command: Callable[..., int]) -> Callable[..., int]:
    for name, text in reversed(_FILTERS.items()):
        command = click.option(f"--{name}", multiple=True, metavar="NAMES", help=text)(command)
    return command


@question_with_config
@click.argument("subject", type=click.Choice(_SUBJECTS, False), required=False, metavar="[SUBJECT]")
@click.option(
    "--from", "start", metavar="TIME", help="The period's start, such as 2026-11-03 or 2026-11-03T18:00."
)
@click.option("--to", "end", metavar="TIME", help="Its end, which is not part of it.  [default: now]")
@click.option(
    "--month", metavar="YYYY-MM", help="A calendar month as the period; `last` is the one before this."
)
@click.option("--last", metavar="LENGTH", help="The period's length, such as 12h or 4w.  [default: 7d]")
@click.option(
    "--by",
    multiple=True,
    metavar="KEYS",
    help="A row for each account, user, partition, qos, gpu_type, day, month, name, job, or name in "
    "account_attributes. Give several with commas.",
)
@_filter_options
@click.option(
    "--format",
    "output",
    type=click.Choice(["table", "csv", "json", "html"], False),
    default="table",
    help="[default: table]",
)
def report(config: Config, subject: str | None, by: tuple[str, ...], output: str, **flags: Any) -> int:
    """Report on a past period, exactly, from Slurm's accounting.

    \b
    Without a SUBJECT it gives one page for a manager. The subjects are:
      usage       CPU-hours, GPU-hours and cost, by account
      efficiency  what runs used of what they held, by user, worst first
      waits       how long jobs waited, by partition
      nodes       outages, and the work that was lost with them
      jobs        every run, on a timeline
    """
    cluster = only_cluster(config)
    request = Request(
        subject=subject or "overview",
        period=PeriodFlags(*(flags[name] for name in PeriodFlags._fields)),
        by=parse_keys(by, ClusterSettings(config, cluster).account_attributes),
        filters=parse_filters({name: flags[name] for name in _FILTERS}),
        money_places=6 if output == "json" else 2,
    )
    with (
        exit_on_sigterm(),
        contextlib.closing(_backend(config, cluster)) as backend,
        _progress() as on_progress,
    ):
        built = build_report(request, backend, config, cluster, on_progress)
    unknown = {subject: redact(sentence) for subject, sentence in built.unknown.items()}
    _print(built._replace(unknown=unknown, is_generated=cluster.replay is not None), output)
    return 0


def _backend(config: Config, cluster: Cluster) -> PeriodBackend:
    if not cluster.replay:
        return connect_for_periods(config, cluster)
    if cluster.replay != DEMO.replay:
        raise ConfigError(
            "a recording holds one moment and no history, so there is no report on it; try --demo"
        )
    from otel_slurm.report.demo.backend import DemoBackend

    return DemoBackend(connect(config, cluster, user_names=True)[0])


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading accounting", total=1)
        yield lambda share: bar.advance(task, share)


def _print(built: Report, output: str) -> None:
    """Files are always UTF-8. Each format's libraries are imported only for it."""
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding=None if output == "table" else "utf-8", errors="replace")
    if output == "table":
        from otel_slurm.report.formats.terminal import report_lines

        click.echo("\n".join(report_lines(built)))
    elif output == "html":
        from otel_slurm.report.formats.html import report_html

        click.echo(report_html(built))
    elif output == "json":
        write_json(built, sys.stdout)
    else:
        write_csv(built, sys.stdout)
        # A line of prose would break the table for whatever reads it.
        for sentence in [GENERATED] * built.is_generated + list(built.unknown.values()):
            click.echo(f"otel-slurm: {printable(sentence)}", err=True)
