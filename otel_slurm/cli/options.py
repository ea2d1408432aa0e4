"""The flags that all commands share, and the Config that they make with the environment and the file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from otel_slurm.cli.logs import LEVELS, standard_level, start_logging
from otel_slurm.config import Cluster, Config, Rest, Server, load_config
from otel_slurm.config.environment import with_environment
from otel_slurm.config.schema import Protocol, QueueField, changed, not_one_of
from otel_slurm.support.errors import ConfigError

DEMO = Cluster(name="demo", replay=str(Path(__file__).parent.parent / "demo.zip"))


def _option(flag: str, name: str | None = None, **settings: Any) -> click.Option:
    """Each flag has a variable of the same name."""
    variable = "OTEL_SLURM_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.Option([flag, name] if name else [flag], **{"envvar": variable, **settings})


def _choice(choices: tuple[str, ...]) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


_OPTIONS = (
    _option(
        "--config",
        "config_file",
        metavar="FILE",
        help="Settings in TOML. Flags beat the environment, which beats the file.",
    ),
    _option("--demo", is_flag=True, help="Read a recording of a real cluster in place of Slurm."),
    _option("--replay", metavar="PATH", help="Read a recording made by `record` in place of Slurm."),
    _option(
        "--rest-url", metavar="URL", help="Read slurmrestd, at http(s)://... or unix:PATH. Token: SLURM_JWT."
    ),
    _option(
        "--cluster", metavar="NAME", help="The cluster attribute; or, of several clusters, the one to read."
    ),
    _option("--listen", metavar="HOST:PORT", help="Where to serve /metrics.  [default: 127.0.0.1:9464]"),
    _option("--no-listen", is_flag=True, help="Do not serve /metrics."),
    _option(
        "--otlp-endpoint",
        metavar="URL",
        envvar=None,
        help="Push here; a base URL, as OTEL_EXPORTER_OTLP_ENDPOINT.",
    ),
    _option(
        "--otlp-protocol", type=_choice(get_args(Protocol)), envvar=None, help="[default: http/protobuf]"
    ),
    _option("--interval", type=float, metavar="SECONDS", help="Time between readings.  [default: 60]"),
    _option("--timeout", type=float, metavar="SECONDS", help="Of one query of Slurm.  [default: 30]"),
    _option("--enable", multiple=True, metavar="FAMILY", help="Add a family of metrics. Repeatable."),
    _option(
        "--disable",
        multiple=True,
        metavar="FAMILY",
        help="Leave out a family, or with `native` all but agent. Repeatable.",
    ),
    _option(
        "--profile",
        multiple=True,
        metavar="NAME",
        help="Add the names of vpenso, ubccr or armada. Repeatable.",
    ),
    _option(
        "--queue", type=_choice(get_args(QueueField)), help="What the queue attribute is.  [default: account]"
    ),
    _option(
        "--max-series", type=int, metavar="N", help="The most series for each cluster.  [default: 20000]"
    ),
    _option("--state-dir", metavar="DIR", help="Keep counters, history and unsent readings here."),
    _option("--log-level", type=_choice(LEVELS), default=standard_level, help="[default: info]"),
)


def with_config(command: Callable[..., int], log_times: bool = False) -> click.Command:
    """Makes a command with the shared flags. It gets the resulting Config, then its own arguments."""

    @functools.wraps(command)
    def configured(**arguments: Any) -> int:
        flags = {str(option.name): arguments.pop(str(option.name)) for option in _OPTIONS}
        start_logging(flags["log_level"], log_times)
        return command(_config(flags), **arguments)

    made = click.command()(configured)
    made.params += _OPTIONS
    return made


def service_with_config(command: Callable[..., int]) -> click.Command:
    """The same for a command that keeps running, whose log lines need the time."""
    return with_config(command, log_times=True)


def only_cluster(config: Config) -> Cluster:
    if len(config.clusters) > 1:
        names = ", ".join(str(cluster.name) for cluster in config.clusters)
        raise ConfigError(f"this command reads one cluster; choose among {names} with --cluster")
    return config.clusters[0]


def _config(flags: dict[str, Any]) -> Config:
    config = load_config(flags["config_file"]) if flags["config_file"] else Config()
    config = with_environment(config, flags["otlp_endpoint"], flags["otlp_protocol"])
    settings = {
        key: flags[key]
        for key in ("interval", "timeout", "max_series", "queue", "state_dir")
        if flags[key] is not None
    }
    enable, disable = _names(flags["enable"]), _names(flags["disable"])
    if _is_typed("enable") and not _is_typed("disable"):
        disable = [name for name in disable if name not in enable]
    elif _is_typed("disable") and not _is_typed("enable"):
        enable = [name for name in enable if name not in disable]
    settings["enable"] = [*enable, *(name for name in _names(config.enable) if name not in disable)]
    settings["disable"] = [*disable, *(name for name in _names(config.disable) if name not in enable)]
    settings["profiles"] = _names(flags["profile"]) or config.profiles
    settings["server"] = _server(config.server, flags)
    settings["clusters"] = _clusters(config, flags)
    return changed(config, **settings)


def _names(given: Any) -> list[str]:
    return [name.strip().lower() for item in given for name in item.split(",") if name.strip()]


def _is_typed(flag: str) -> bool:
    return click.get_current_context().get_parameter_source(flag) is click.core.ParameterSource.COMMANDLINE


def _strongest(flags: dict[str, Any], *names: str) -> str | None:
    """Of flags that exclude each other, the one that was given. One on the command line beats a variable."""
    given = [name for name in names if flags[name]]
    typed = list(filter(_is_typed, given))
    if len(chosen := typed or given) > 1:
        raise ConfigError(
            f"{' and '.join('--' + name.replace('_', '-') for name in chosen)} cannot be used together"
        )
    return chosen[0] if chosen else None


def _server(server: Server, flags: dict[str, Any]) -> Server:
    given = _strongest(flags, "listen", "no_listen")
    if given == "listen":
        return changed(server, enabled=True, listen=flags["listen"])
    return changed(server, enabled=server.enabled and not given)


def _clusters(config: Config, flags: dict[str, Any]) -> list[Cluster]:
    clusters, name = list(config.clusters), flags["cluster"]
    source = _strongest(flags, "demo", "replay", "rest_url")
    if source in ("demo", "replay"):
        recorded = DEMO if source == "demo" else Cluster(replay=flags["replay"])
        labels = clusters[0] if len(clusters) == 1 else Cluster()
        clusters = [changed(labels, name=recorded.name, replay=recorded.replay, rest=None)]
    elif name and len(clusters) > 1:
        clusters = [cluster for cluster in clusters if cluster.name == name]
        if not clusters:
            raise not_one_of("cluster", name, [str(cluster.name) for cluster in config.clusters])
    changes: dict[str, Any] = {"name": name} if name else {}
    if flags["queue"]:
        changes["queue"] = None
    if source == "rest_url":
        if len(clusters) > 1:
            raise ConfigError("--rest-url is for one cluster; choose it with --cluster")
        url, rest = flags["rest_url"], clusters[0].rest
        changes |= {"replay": None, "rest": changed(rest, url=url) if rest else Rest(url=url)}
    return [changed(cluster, **changes) for cluster in clusters]
