"""otel-slurm once"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from otel_slurm.agent import open_pipeline
from otel_slurm.cli.options import with_config
from otel_slurm.cli.single import essential_error, read_once
from otel_slurm.config import Config
from otel_slurm.export.exposition import Exposition
from otel_slurm.export.instruments import attributes
from otel_slurm.export.page import join_sections
from otel_slurm.metrics.meter import Reading
from otel_slurm.text import printable
from otel_slurm.watch import Watch


@click.command()
@click.option(
    "--format", "output", type=click.Choice(["table", "prometheus", "json"], False), default="table"
)
@with_config
def once(config: Config, output: str) -> int:
    """Take one reading and print it. Exits 1 if jobs or nodes could not be read."""
    watches = [Watch(config, cluster, repeating=False) for cluster in config.clusters]
    snapshots = read_once(*(watch.reader for watch in watches))
    readings = [watch.measure(snapshot) for watch, snapshot in zip(watches, snapshots, strict=True)]
    if output == "table":
        from otel_slurm.cli.table import print_overview  # rich is slow to import

        for watch, snapshot in zip(watches, snapshots, strict=True):
            print_overview(watch.meter.view(snapshot))
    elif output == "json":
        click.echo(json.dumps({"clusters": list(map(_as_json, readings))}, indent=1))
    else:
        pipelines = [open_pipeline(config, *pair) for pair in zip(config.clusters, watches, strict=True)]
        pairs = zip(pipelines, readings, strict=True)
        _print_page(join_sections(Exposition().render(pipeline.collect(r)) for pipeline, r in pairs))
    return int(any(map(essential_error, snapshots)))


def _print_page(page: bytes) -> None:
    if sys.stdout.isatty():  # the format escapes no control character but the newline
        page = "\n".join(map(printable, page.decode().split("\n"))).encode()
    click.echo(page, nl=False)


def _as_json(reading: Reading) -> dict[str, Any]:
    return {
        "name": reading.cluster,
        "time": reading.time,
        "errors": {source: status.error for source, status in reading.status.items() if status.error},
        "metrics": list(_metrics(reading)),
    }


def _metrics(reading: Reading) -> Iterator[dict[str, Any]]:
    """There are no histograms: they need two readings."""
    for metric, series in reading.series.items():
        points = [
            {"attributes": attributes(reading.cluster, metric, key), "value": v} for key, v in series.items()
        ]
        yield {"name": metric.name, "type": metric.kind, "unit": metric.unit, "points": points}
