"""otel-slurm node scripts"""

from pathlib import Path

import click

from otel_slurm.config.node import NodeSettings
from otel_slurm.node.prolog import SCRIPTS, install, script_path, script_text
from otel_slurm.slurm.conf_file import find_slurm_conf, read_private_data
from otel_slurm.support.errors import ConfigError


def print_or_install(settings: NodeSettings, folder: Path | None) -> None:
    is_private = "jobs" in (read_private_data(find_slurm_conf(settings.slurm_conf)) or ())
    notes_dir = str(Path(settings.notes_dir).absolute())
    for script in SCRIPTS:
        text = script_text(script, notes_dir, is_private)
        if folder is None:
            click.echo(f"# ==> {script_path(Path(), script)} <==\n{text}")
            continue
        path = script_path(folder.absolute(), script)
        try:
            install(path, text)
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        click.echo(f"Installed {path}")
    if folder:
        click.echo("When every node has them, put these lines in slurm.conf and run `scontrol reconfigure`:")
        for script in SCRIPTS:
            click.echo(f"  {script.title()}={script_path(folder.absolute(), script).with_name('*')}")
        click.echo("  PrologFlags=Contain")
        click.echo(
            "Keep the flags that you have, and move a Prolog or Epilog of your own into those folders."
        )
