"""The otel-slurm command."""

import difflib
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.support.text import printable, redact
from otel_slurm.version import __version__

# Each is a function in the module of the same name, in this folder.
_COMMANDS = ("check", "inventory", "job", "node", "once", "record", "report", "run")


class _LazyGroup(click.Group):
    """Imports only the command that is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            close = difflib.get_close_matches(cmd_name, _COMMANDS, n=1)
            if close and not ctx.resilient_parsing:
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="otel-slurm")
def commands() -> None:
    """The OpenTelemetry metrics agent for Slurm clusters."""


def main() -> NoReturn:
    # The OTLP encoder imports the SDK's tracing, which raises if this is not a number. We make no spans.
    os.environ.pop("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", None)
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
