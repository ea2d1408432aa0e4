"""otel-slurm once"""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from otel_slurm.cli.one_reading import essential_error, read_once
from otel_slurm.cli.options import with_config
from otel_slurm.config import Config
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.overview.cluster import cluster_overview
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.opening import open_for_one_reading
from otel_slurm.support.text import printable
from otel_slurm.view.cluster import ClusterView

OUTPUT_OPTION = click.option(
    "--format",
    "output",
    type=click.Choice(["table", "prometheus", "json"], False),
    default="table",
    help="How a single reading is printed.  [default: table]",
)


@with_config
@OUTPUT_OPTION
def once(config: Config, output: str) -> int:
    """Take one reading and print it. Exits 1 if jobs or nodes could not be read."""
    monitors = [open_for_one_reading(config, cluster) for cluster in config.clusters]
    snapshots = read_once(*monitors)
    metric_sets = [monitor.evaluate(snapshot) for monitor, snapshot in zip(monitors, snapshots, strict=True)]
    if output == "table":
        from otel_slurm.cli.table import print_overview

        for monitor, snapshot in zip(monitors, snapshots, strict=True):
            print_overview(cluster_overview(ClusterView(snapshot, monitor.settings)))
    else:
        print_readings(monitors, metric_sets, output)
    return int(any(map(essential_error, snapshots)))


def print_readings(monitors: Sequence[ClusterMonitor], metric_sets: Sequence[MetricSet], output: str) -> None:
    """Prints the series in the format `output`, which is json or prometheus."""
    if output == "json":
        click.echo(json.dumps({"clusters": list(map(_as_json, metric_sets))}, indent=1))
    else:
        from otel_slurm.export.prometheus.page import join_sections
        from otel_slurm.runtime.bridge import open_bridge

        bridges = [open_bridge(monitor) for monitor in monitors]
        pairs = zip(bridges, metric_sets, strict=True)
        _print_page(join_sections(bridge.collect(metric_set).page for bridge, metric_set in pairs))


def _print_page(page: bytes) -> None:
    if sys.stdout.isatty():  # the format escapes no control character but the newline
        page = "\n".join(map(printable, page.decode().split("\n"))).encode()
    click.echo(page, nl=False)


def _as_json(metric_set: MetricSet) -> dict[str, Any]:
    return {
        "name": metric_set.cluster,
        "time": metric_set.time,
        "errors": {source: status.error for source, status in metric_set.status.items() if status.error},
        "metrics": list(_metrics(metric_set)),
    }


def _metrics(metric_set: MetricSet) -> Iterator[dict[str, Any]]:
    """Gives each metric as a JSON object. There are no histograms: they need two readings."""
    for metric, series in metric_set.series.items():
        points = [
            {"attributes": metric_set.attributes_of(metric, key), "value": v} for key, v in series.items()
        ]
        yield {"name": metric.name, "type": metric.kind, "unit": metric.unit, "points": points}
