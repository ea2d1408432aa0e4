"""The flags that all commands share, and the Config that they make with the environment and the file."""

import copy
import difflib
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from otel_slurm.cli.logs import LEVELS, standard_level, start_logging
from otel_slurm.config import Cluster, Config, Rest, Server, load_config
from otel_slurm.config.cautions import Caution, at_safe_pace
from otel_slurm.config.environment import (
    GRAFANA_CLOUD_TOKEN,
    GRAFANA_CLOUD_VARIABLES,
    INTERVAL_VARIABLE,
    OtlpFlags,
    standard_interval,
    with_environment,
)
from otel_slurm.config.patterns import split_names
from otel_slurm.config.schema import Prometheus, Protocol, QueueField, changed, check_signals, not_one_of
from otel_slurm.config.variables import Variables
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

_PREFIX = "OTEL_SLURM_"
DEMO = Cluster(name="demo", replay=str(Path(__file__).parent.parent / "demo.zip"))


def _option(flag: str, name: str | None = None, **settings: Any) -> click.Option:
    """Each flag has a variable of the same name."""
    variable = _PREFIX + flag.removeprefix("--").upper().replace("-", "_")
    return click.Option(
        [flag, name] if name else [flag], **{"envvar": variable, "show_envvar": True, **settings}
    )


def _choice(choices: tuple[str, ...]) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


_OPTIONS = (
    _option(
        "--config",
        "config_file",
        metavar="FILE",
        help="Settings in TOML. Flags and variables override the file.",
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
    _option(
        "--signals",
        metavar="metrics,logs",
        help="What every destination gets; logs are the events of jobs and nodes.  [default: metrics]",
    ),
    _option("--interval", type=float, metavar="SECONDS", help="Time between readings.  [default: 60]"),
    _option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="For all queries of one reading together, or for each query of a report.  [default: 30]",
    ),
    _option("--enable", multiple=True, metavar="FAMILY", help="Add a family of metrics. Repeatable."),
    _option(
        "--disable",
        multiple=True,
        metavar="NAME",
        help="Leave out a family, a metric or a pattern of metrics. `native` means all default families "
        "except the family `agent`. Repeatable.",
    ),
    _option(
        "--profile",
        multiple=True,
        metavar="NAME",
        help="Also publish another exporter's metric names: vpenso, ubccr or armada. Repeatable.",
    ),
    _option(
        "--queue", type=_choice(get_args(QueueField)), help="What the queue attribute is.  [default: account]"
    ),
    _option(
        "--max-series", type=int, metavar="N", help="The most series for each cluster.  [default: 20000]"
    ),
    _option(
        "--state-dir",
        metavar="DIR",
        help="Keep counters, history and unsent readings here. An empty value keeps no state.  "
        "[default: under ~/.local/state/otel-slurm]",
    ),
    _option("--log-level", type=_choice(LEVELS), default=standard_level, help="[default: info]"),
    _option(
        "--prometheus-url", metavar="URL", help="A store with the node agents' series, for the use of GPUs."
    ),
)
# The flags of a command that answers a question and exports nothing.
_FOR_QUESTIONS = ("config_file", "demo", "replay", "rest_url", "cluster", "timeout", "log_level")
_ONLY_FOR_QUESTIONS = ("prometheus_url",)


def with_config(
    command: Callable[..., int], log_times: bool = False, own_cautions: bool = False, question: bool = False
) -> click.Command:
    """Makes a command with the shared flags. It gets the resulting Config, then its own arguments."""

    @functools.wraps(command)
    def configured(**arguments: Any) -> int:
        flags = {str(option.name): arguments.pop(str(option.name)) for option in _OPTIONS}
        start_logging(flags["log_level"], log_times)
        config, cautions = _config(flags)
        if own_cautions:
            return command(config, cautions, **arguments)
        _log_cautions(cautions)
        return command(config, **arguments)

    made = click.command()(configured)
    for option in map(copy.copy, _OPTIONS):
        # The others are still accepted, so that one set of flags and variables serves every command.
        if question:
            option.hidden = option.name not in (*_FOR_QUESTIONS, *_ONLY_FOR_QUESTIONS)
        else:
            option.hidden = option.name in _ONLY_FOR_QUESTIONS
        made.params.append(option)
    return made


def question_with_config(command: Callable[..., int]) -> click.Command:
    """The same for a command that answers a question. Its help leaves out the flags of metrics."""
    return with_config(command, question=True)


def service_with_config(command: Callable[..., int]) -> click.Command:
    """The same for a command that keeps running, whose log lines need the time."""
    return with_config(command, log_times=True)


def with_config_and_cautions(command: Callable[..., int]) -> click.Command:
    """The same for a command that reports the cautions itself. They are its second argument."""
    return with_config(command, own_cautions=True)


def config_file() -> str | None:
    """The running command's --config."""
    path: str | None = click.get_current_context().params["config_file"]
    return path


def read_config_again() -> Config:
    """The running command's flags, with the file as it is now."""
    flags = click.get_current_context().params
    # The defaults would drop the credentials of /metrics, and show every account.
    if (path := flags["config_file"]) and Path(path).exists() and not Path(path).stat().st_size:
        raise ConfigError(f"{path} is empty, or is no file that can be read again")
    config, cautions = _config(flags)
    _log_cautions(cautions)
    return config


def _log_cautions(cautions: list[Caution]) -> None:
    for caution in cautions:
        log.warning("%s", caution)


def only_cluster(config: Config) -> Cluster:
    if len(config.clusters) > 1:
        names = ", ".join(str(cluster.name) for cluster in config.clusters)
        raise ConfigError(f"this command reads one cluster; choose among {names} with --cluster")
    return config.clusters[0]


def _config(flags: dict[str, Any]) -> tuple[Config, list[Caution]]:
    variables = Variables()
    variables.choice(LEVELS, "OTEL_LOG_LEVEL")  # for the caution; the log has started already
    config = load_config(flags["config_file"]) if flags["config_file"] else Config()
    config = with_environment(config, variables, _otlp_flags(flags))
    settings = {
        key: flags[key]
        for key in ("interval", "timeout", "max_series", "queue", "state_dir")
        if flags[key] is not None
    }
    if flags["state_dir"] is None and os.environ.get(f"{_PREFIX}STATE_DIR") == "":  # click takes it for unset
        settings["state_dir"] = ""
    interval = standard_interval(variables) if flags["interval"] is None else None
    if interval:
        settings["interval"] = interval
    enable, disable = _names(flags["enable"]), _names(flags["disable"])
    if _is_typed("enable") and not _is_typed("disable"):
        disable = [name for name in disable if name not in enable]
    elif _is_typed("disable") and not _is_typed("enable"):
        enable = [name for name in enable if name not in disable]
    settings["enable"] = [*enable, *(name for name in _names(config.enable) if name not in disable)]
    settings["disable"] = [*disable, *(name for name in _names(config.disable) if name not in enable)]
    settings["profiles"] = _names(flags["profile"]) or config.profiles
    settings["server"] = _server(config.server, flags)
    if url := flags["prometheus_url"]:
        store = config.prometheus
        settings["prometheus"] = changed(store, url=url) if store else Prometheus(url=url)
    settings["clusters"] = _clusters(config, flags)
    config, too_fast = at_safe_pace(changed(config, **settings), INTERVAL_VARIABLE if interval else None)
    return config, [*too_fast, *variables.cautions, *_misspelt_variables()]


def _otlp_flags(flags: dict[str, Any]) -> OtlpFlags:
    signals = _names([flags["signals"] or ""])
    if flags["signals"] is not None:
        check_signals(signals)
    return OtlpFlags(flags["otlp_endpoint"], flags["otlp_protocol"], signals)


def _misspelt_variables() -> list[Caution]:
    """Finds the variables whose names look like ours.

    Only near misses: a secret's variable, and those that Kubernetes sets, may have our prefix too.
    """
    ours = [*(option.envvar for option in _OPTIONS), *GRAFANA_CLOUD_VARIABLES.values(), GRAFANA_CLOUD_TOKEN]
    endings = [str(name).removeprefix(_PREFIX) for name in ours if name]
    cautions = []
    for name in sorted(os.environ):
        if name.startswith(_PREFIX) and name not in ours:
            for near in difflib.get_close_matches(name.removeprefix(_PREFIX), endings, n=1, cutoff=0.85):
                cautions.append(Caution(f"{name} is no setting", f"did you mean {_PREFIX}{near}?"))
    return cautions


def _names(given: Any) -> list[str]:
    return [name.lower() for name in split_names(given)]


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
    backend_flag = _strongest(flags, "demo", "replay", "rest_url")
    if backend_flag in ("demo", "replay"):
        recorded = DEMO if backend_flag == "demo" else Cluster(replay=flags["replay"])
        labels = clusters[0] if len(clusters) == 1 else Cluster()
        clusters = [changed(labels, name=recorded.name, replay=recorded.replay, rest=None)]
    elif name and len(clusters) > 1:
        clusters = [cluster for cluster in clusters if cluster.name == name]
        if not clusters:
            raise not_one_of("cluster", name, [str(cluster.name) for cluster in config.clusters])
    changes: dict[str, Any] = {"name": name} if name else {}
    if flags["queue"]:
        changes["queue"] = None
    if backend_flag == "rest_url":
        if len(clusters) > 1:
            raise ConfigError("--rest-url is for one cluster; choose it with --cluster")
        url, rest = flags["rest_url"], clusters[0].rest
        changes |= {"replay": None, "rest": changed(rest, url=url) if rest else Rest(url=url)}
    return [changed(cluster, **changes) for cluster in clusters]
