"""otel-slurm check"""

import click

from otel_slurm.cli.checks.cluster import check_cluster
from otel_slurm.cli.checks.destination import check_destination
from otel_slurm.cli.checks.findings import check_settings, print_findings
from otel_slurm.cli.checks.server import check_server
from otel_slurm.cli.checks.state import check_state
from otel_slurm.cli.options import config_file, with_config_and_cautions
from otel_slurm.config import Config
from otel_slurm.config.cautions import Caution
from otel_slurm.families.catalogue import choose_families
from otel_slurm.runtime import problem_log


@with_config_and_cautions
def check(config: Config, cautions: list[Caution]) -> int:
    """Try each source and destination, and say what is wrong and how to fix it."""
    choose_families(config)  # a wrong name is a usage error, not a finding
    problem_log.log.disabled = True  # the findings say the same
    failures = print_findings("Settings", check_settings(cautions)) if cautions else 0
    names = []
    for cluster in config.clusters:
        name, findings = check_cluster(config, cluster)
        names.append(name)
        failures += print_findings(f"Cluster {name}", findings)
    for destination in config.all_destinations():
        failures += print_findings(
            f"Destination {destination.name}", check_destination(destination, names[0])
        )
    failures += print_findings("Server", [check_server(config.server, bool(config.all_destinations()))])
    failures += print_findings("State", [check_state(config, config_file())])
    click.echo(f"{failures} failed" if failures else "Nothing failed")
    return int(failures > 0)
