"""The otel-slurm command."""

import os
import sys
from typing import NoReturn

import click

from otel_slurm.cli import before_sdk  # noqa: F401
from otel_slurm.cli.check import check
from otel_slurm.cli.inventory import inventory
from otel_slurm.cli.job import job
from otel_slurm.cli.node import node
from otel_slurm.cli.once import once
from otel_slurm.cli.record import record
from otel_slurm.cli.run import run
from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.support.text import printable, redact
from otel_slurm.version import __version__


@click.group(
    commands=[run, node, once, check, job, inventory, record],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="otel-slurm")
def commands() -> None:
    """The OpenTelemetry metrics agent for Slurm clusters."""


def main() -> NoReturn:
    try:
        status = commands.main(prog_name="otel-slurm", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        status = _complain(" ".join(error.format_message().split()), 2)
    except AgentError as error:
        status = _complain(str(error), 2 if isinstance(error, ConfigError) else 1)
    except click.Abort:
        status = 130
    except OSError as error:  # as when the output's disk is full
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush it again
        status = 1 if isinstance(error, BrokenPipeError) else _complain(str(error), 1)
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    click.echo(f"otel-slurm: {printable(redact(message))}", err=True)
    return status
