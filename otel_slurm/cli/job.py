"""otel-slurm job"""

import contextlib
import json

import click
import msgspec

from otel_slurm.cli.options import only_cluster, question_with_config
from otel_slurm.cli.signals import exit_on_sigterm
from otel_slurm.config import Config
from otel_slurm.explain.answer import explain
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.text import report_lines
from otel_slurm.slurm.formats.job_ids import parse_job_id
from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import printable


@question_with_config
@click.argument("job_id", metavar="ID")
@click.option(
    "--format", "output", type=click.Choice(["text", "json"], False), default="text", help="[default: text]"
)
def job(config: Config, job_id: str, output: str) -> int:
    """Say why a job waits, or what happened to it. ID is such as 123, 123_4 or 123+1."""
    try:
        wanted = parse_job_id(job_id)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    with exit_on_sigterm(), contextlib.closing(Lookup(config, only_cluster(config))) as lookup:
        report = explain(wanted, lookup)
    if output == "json":
        click.echo(json.dumps(msgspec.to_builtins(report), indent=1))
    else:
        click.echo("\n".join(map(printable, report_lines(report))))
    return 0
