"""otel-slurm node"""

import time
from pathlib import Path

import click

from otel_slurm.cli.checks.destination import check_destination
from otel_slurm.cli.checks.findings import print_findings
from otel_slurm.cli.checks.node import check_node
from otel_slurm.cli.checks.server import check_server
from otel_slurm.cli.node_scripts import print_or_install
from otel_slurm.cli.once import OUTPUT_OPTION, print_readings
from otel_slurm.cli.one_reading import read_once
from otel_slurm.cli.options import service_with_config
from otel_slurm.cli.run import run_until_stopped
from otel_slurm.config import Config
from otel_slurm.config.schema import changed
from otel_slurm.overview.node import node_overview
from otel_slurm.runtime import problem_log
from otel_slurm.runtime.agent import Plan
from otel_slurm.runtime.node import open_node, push_offset
from otel_slurm.support.errors import ConfigError
from otel_slurm.view.cluster import ClusterView

_CLUSTER_FLAGS = ("demo", "replay", "rest_url", "profile")
_SECONDS_BETWEEN_READINGS = 1  # of `once`, which needs two to tell how busy the CPUs are


@service_with_config
@click.argument("action", type=click.Choice(["run", "once", "check", "scripts"]), default="run")
@click.option(
    "--node-name",
    metavar="NAME",
    envvar="OTEL_SLURM_NODE_NAME",
    help="Slurm's name for this node.  [default: as slurmd finds it]",
)
@click.option(
    "--install",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="With `scripts`: write them to prolog.d and epilog.d in this folder, such as /etc/slurm.",
)
@OUTPUT_OPTION
def node(config: Config, action: str, node_name: str | None, folder: Path | None, output: str) -> int:
    """On a compute node: report what its jobs really use, from cgroups and NVML.

    `node` runs the agent. `node once` prints a reading, and `node check` says what is missing.
    `node scripts` prints the prolog and the epilog that tell the agent who owns each job.
    """
    context = click.get_current_context()
    for flag in _CLUSTER_FLAGS:
        if context.get_parameter_source(flag) is click.core.ParameterSource.COMMANDLINE:
            raise ConfigError(f"--{flag.replace('_', '-')} is for a cluster's agent, not a node's")
    config = _named(config, node_name)
    if action == "scripts":
        print_or_install(config.node, folder)
        return 0
    if folder:
        raise ConfigError("--install is for `node scripts`")
    if action == "once":
        return _once(config, output)
    if action == "check":
        return _check(config)
    return run_until_stopped(config, lambda config: _plan(_named(config, node_name)))


for _option in node.params:
    if isinstance(_option, click.Option) and _option.name in _CLUSTER_FLAGS:
        _option.hidden = True


def _named(config: Config, node_name: str | None) -> Config:
    return changed(config, node=changed(config.node, name=node_name)) if node_name else config


def _plan(config: Config) -> Plan:
    config, monitor, backend = open_node(config)
    return Plan(config, [monitor], push_offset(backend.node_name, config.interval))


def _once(config: Config, output: str) -> int:
    _, monitor, backend = open_node(config, repeating=False)
    if monitor.poller.read().cgroups:
        time.sleep(_SECONDS_BETWEEN_READINGS)
    [snapshot] = read_once(monitor.poller)
    reading = monitor.evaluate(snapshot)
    if output == "table":
        from otel_slurm.cli.node_table import print_node  # rich is too large to load in every agent

        print_node(node_overview(ClusterView(snapshot, monitor.settings), backend.node_name))
    else:
        print_readings([monitor], [reading], output)
    return int(not snapshot.has("cgroups"))


def _check(config: Config) -> int:
    problem_log.log.disabled = True  # the findings say the same
    parts = open_node(config, repeating=False)
    cluster, findings = check_node(parts)
    failures = print_findings(f"Node {parts.backend.node_name}", findings)
    destinations = config.all_destinations()
    for destination in destinations:
        failures += print_findings(f"Destination {destination.name}", check_destination(destination, cluster))
    failures += print_findings("Server", [check_server(config.server, bool(destinations))])
    click.echo(f"{failures} failed" if failures else "Nothing failed")
    return int(failures > 0)
