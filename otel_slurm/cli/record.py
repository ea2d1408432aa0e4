"""otel-slurm record"""

import logging
import os
from pathlib import Path

import click

from otel_slurm.cli.one_reading import essential_error, read_once
from otel_slurm.cli.options import only_cluster, with_config
from otel_slurm.config import Config
from otel_slurm.runtime.opening import open_for_recording
from otel_slurm.slurm.recording.anonymize import anonymized
from otel_slurm.slurm.recording.credentials import without_credentials
from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.support.text import printable

log = logging.getLogger(__name__)


@with_config
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--anonymize", is_flag=True, help="Replace every name, and drop free text, for a bug report.")
def record(config: Config, path: Path, anonymize: bool) -> int:
    """Poll Slurm once, and save its raw replies in the zip file PATH, for --replay."""
    if os.path.lexists(path):
        raise AgentError(f"{path} exists already; remove it, or choose another name")
    cluster = only_cluster(config)
    if cluster.replay:
        raise ConfigError("record reads a live cluster, not a recording")
    monitor, recording = open_for_recording(config, cluster)
    [snapshot] = read_once(monitor)
    recording.time = snapshot.time  # on the controller's clock, like every time in the replies
    for source, status in snapshot.status.items():
        if status.error:
            log.warning("recorded a failure of %s: %s", source, status.error)
            if source not in recording.replies:  # it was never asked for, and must not replay as absent
                recording.failures.setdefault(source, status.error)
    recording = without_credentials(recording)
    (anonymized(recording) if anonymize else recording).save(path)
    click.echo(printable(f"Saved {len(recording.replies)} replies in {path}"))
    return int(essential_error(snapshot) is not None)
