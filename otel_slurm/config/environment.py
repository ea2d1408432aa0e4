"""Lays the standard OTEL_* variables, and the flags that stand for them, over the file's settings."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args
from urllib.parse import unquote

from msgspec.structs import asdict

from otel_slurm.config.cautions import Caution
from otel_slurm.config.limits import LONGEST_TEXT, check_count
from otel_slurm.config.schema import (
    DEFAULT_DESTINATION,
    LONGEST_WAIT,
    Compression,
    Config,
    Destination,
    GrafanaCloud,
    Protocol,
    Server,
    SignalName,
    changed,
    check_url,
    is_header_name,
    split_address,
)
from otel_slurm.config.variables import Variables, first_set, text
from otel_slurm.support.credentials import header_value, is_quoted, read_variable
from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import keep_secret

INTERVAL_VARIABLE = "OTEL_METRIC_EXPORT_INTERVAL"
GRAFANA_CLOUD_VARIABLES = {
    key: f"OTEL_SLURM_GRAFANA_CLOUD_{key.upper()}" for key in ("endpoint", "instance_id", "token_file")
}
GRAFANA_CLOUD_TOKEN = "OTEL_SLURM_GRAFANA_CLOUD_TOKEN"

_Receiver = Destination | GrafanaCloud

_EXPORTERS = ("otlp", "prometheus", "none")
_FILE_VARIABLES = {"ca_file": "CERTIFICATE", "cert_file": "CLIENT_CERTIFICATE", "key_file": "CLIENT_KEY"}
# The specification counts timeouts in milliseconds and the Python SDK in seconds. No export fits in
# 0.3 s and nobody waits 5 minutes for one, so the number tells which was meant.
_TIMEOUT_IN_MILLISECONDS_FROM = 300
# Standard variables that the agent does not follow: the value that says what it does anyway, and why.
_NOT_FOLLOWED = {
    "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": (
        "cumulative",
        "the agent always sends cumulative values",
    ),
    "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": (
        "explicit_bucket_histogram",
        "the agent's histograms always have explicit buckets",
    ),
    "OTEL_METRIC_EXPORT_TIMEOUT": (None, "OTEL_EXPORTER_OTLP_TIMEOUT limits each request"),
    "OTEL_CONFIG_FILE": (None, "the agent's settings are in the TOML file of --config"),
    "OTEL_EXPERIMENTAL_CONFIG_FILE": (None, "the agent's settings are in the TOML file of --config"),
}


class OtlpFlags(NamedTuple):
    """The command line's flags for OTLP, which beat the variables."""

    endpoint: str | None = None
    protocol: str | None = None
    signals: Sequence[str] = ()


def with_environment(config: Config, variables: Variables, flags: OtlpFlags) -> Config:
    if variables.is_true("OTEL_SDK_DISABLED"):
        raise ConfigError("OTEL_SDK_DISABLED is true, which would silence every metric; unset it")
    if config.state_dir is None and (directories := text("STATE_DIRECTORY")):  # systemd's
        config = changed(config, state_dir=directories.partition(":")[0])
    for name, (as_done, reason) in _NOT_FOLLOWED.items():
        if (value := text(name)) and value.lower() != as_done:
            variables.ignore(name, reason)
    _check_resource_variables()
    exporters = variables.choices(_EXPORTERS, "OTEL_METRICS_EXPORTER")
    if exporters == {"none"}:
        problem = "OTEL_METRICS_EXPORTER=none turns off the server and the destinations"
        variables.cautions.append(Caution(problem, "unset it, or use otlp or prometheus"))
    server = _server(config.server, exporters, variables)
    logs_exporters = variables.choices(("otlp", "none"), "OTEL_LOGS_EXPORTER")
    metrics = _receivers("metrics", config, exporters, flags, variables)
    logs = _receivers("logs", config, logs_exporters, flags, variables)
    if "logs" in flags.signals and not logs:
        variables.cautions.append(
            Caution("--signals has logs, but nothing is pushed", "give --otlp-endpoint")
        )
    return _with_receivers(changed(config, server=server), metrics, logs)


def _is_on(signal: SignalName, config: Config, exporters: set[str], flags: OtlpFlags) -> bool:
    """--signals decides; else the signal's OTEL_*_EXPORTER; else the file."""
    if flags.signals:
        return signal in flags.signals
    if exporters:
        return "otlp" in exporters
    return signal == "metrics" or bool(config.destinations_for(signal))


def _receivers(
    signal: SignalName, config: Config, exporters: set[str], flags: OtlpFlags, variables: Variables
) -> list[_Receiver]:
    """Where one signal goes. Each has its own variables, and those of a signal that is off are not read."""
    is_asked_for = "otlp" in exporters
    if not _is_on(signal, config, exporters, flags):
        if signal == "metrics" and flags.endpoint and not flags.signals:  # the flag beats the variable
            flagged = _default_destination(signal, None, flags, False, variables)
            return [flagged] if flagged else []
        return []

    in_file = next((d for d in config.destinations if d.name == DEFAULT_DESTINATION), None)
    others: list[_Receiver] = [d for d in config.destinations if d is not in_file]
    if grafana_cloud := _grafana_cloud(config.grafana_cloud):
        others.append(grafana_cloud)
    default = _default_destination(signal, in_file, flags, is_asked_for and not others, variables)
    every = [*others, default] if default else others
    if flags.signals:
        return every
    chosen = [one for one in every if signal in one.signals or (is_asked_for and one is default)]
    # Events that were asked for, but for no destination in particular, go where the metrics go.
    return every if signal == "logs" and is_asked_for and not chosen else chosen


def _with_receivers(config: Config, metrics: list[_Receiver], logs: list[_Receiver]) -> Config:
    """A destination takes both signals, unless their own variables make them differ."""
    for_metrics, for_logs = ([changed(one, signals=("metrics",)) for one in ones] for ones in (metrics, logs))
    receivers = [changed(one, signals=("metrics", "logs")) if one in for_logs else one for one in for_metrics]
    names = [one.name for one in for_metrics if isinstance(one, Destination)]
    for one in for_logs:
        if one not in for_metrics:
            is_name_taken = isinstance(one, Destination) and one.name in names
            renamed = {"name": f"{DEFAULT_DESTINATION}_logs"} if is_name_taken else {}
            receivers.append(changed(one, signals=("logs",), **renamed))
    return changed(
        config,
        destinations=tuple(one for one in receivers if isinstance(one, Destination)),
        grafana_cloud=next((one for one in receivers if isinstance(one, GrafanaCloud)), None),
    )


def standard_interval(variables: Variables) -> float | None:
    """The interval that OpenTelemetry's variables set, in seconds."""
    milliseconds = variables.milliseconds(INTERVAL_VARIABLE)
    if milliseconds is None:
        return None
    if not 0 < milliseconds / 1000 <= LONGEST_WAIT:
        variables.ignore(INTERVAL_VARIABLE, "give a number of milliseconds above 0 and up to a week")
        return None
    return milliseconds / 1000


def headers_in(variable: str) -> dict[str, str]:
    """The headers in a variable of the form name=value,name=value. Errors never quote it."""
    headers = {}
    for position, item in enumerate(keep_secret(read_variable("headers_env", variable)).split(","), 1):
        name, equals, value = (part.strip() for part in item.partition("="))
        origin = f"header {position} of {variable}"
        is_quoted_credential = name.lower() == "authorization" and is_quoted(value)
        if equals and is_header_name(name) and not is_quoted_credential:
            headers[name.lower()] = header_value(name, unquote(value), origin)
        elif item.strip():
            raise ConfigError(f"{origin} is not of the form name=value, without quotes")
    return headers


def _otlp(signal: SignalName, suffix: str) -> tuple[str, str]:
    """The names of one setting, the more specific first."""
    return f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}"


def _check_resource_variables() -> None:
    """The SDK reads these itself, and would fail at each export on bytes that are not text."""
    for name in ("OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"):
        try:
            os.environ.get(name, "").encode()
        except UnicodeEncodeError:
            raise ConfigError(f"{name} must be UTF-8 text") from None
        check_count(f"characters in {name}", len(os.environ.get(name, "")), LONGEST_TEXT)


def _server(server: Server, exporters: set[str], variables: Variables) -> Server:
    host, port = split_address(server.listen)
    host = text("OTEL_EXPORTER_PROMETHEUS_HOST") or host
    listen = f"{host}:{variables.port('OTEL_EXPORTER_PROMETHEUS_PORT') or port}"
    enabled = "prometheus" in exporters if exporters else server.enabled
    return changed(server, listen=listen, enabled=enabled)


def _grafana_cloud(in_file: GrafanaCloud | None) -> GrafanaCloud | None:
    settings = asdict(in_file) if in_file else {}
    if in_file and text(GRAFANA_CLOUD_TOKEN):
        settings |= {"token_file": None, "token_env": GRAFANA_CLOUD_TOKEN}
    for key, name in GRAFANA_CLOUD_VARIABLES.items():
        if value := text(name):
            settings[key] = value
    for key in ("endpoint", "instance_id"):
        if settings and key not in settings:
            raise ConfigError(f"Grafana Cloud also needs {GRAFANA_CLOUD_VARIABLES[key]}")
    return GrafanaCloud(**settings) if settings else None


def _default_destination(
    signal: SignalName,
    in_file: Destination | None,
    flags: OtlpFlags,
    required: bool,
    variables: Variables,
) -> Destination | None:
    settings: dict[str, Any] = asdict(in_file) if in_file else {}
    protocol = flags.protocol or variables.choice(get_args(Protocol), *_otlp(signal, "PROTOCOL"))
    name = None if flags.endpoint else first_set(*_otlp(signal, "ENDPOINT"))
    if endpoint := flags.endpoint or text(name or ""):
        endpoint = _with_scheme(signal, endpoint, protocol, variables)
        if name:  # to ignore a wrong address would send the data somewhere else
            check_url(name, endpoint, ("https", "http"))
        if endpoint != settings.get("endpoint"):
            # The file's credentials and protocol are for its endpoint.
            settings = {"endpoint": endpoint} | ({"signals": in_file.signals} if in_file else {})
        if name and f"_{signal.upper()}_" in name:
            settings[f"{signal}_path"] = ""
    elif not in_file:
        if not required:
            return None
        settings["endpoint"] = f"http://localhost:{4317 if protocol == 'grpc' else 4318}"
    if protocol:
        settings["protocol"] = protocol
    if settings["endpoint"].lower().startswith("https:"):
        settings |= _tls_files(signal, settings)
    return Destination(**settings | _request_settings(signal, variables))


def _with_scheme(signal: SignalName, endpoint: str, protocol: str | None, variables: Variables) -> str:
    address = endpoint.removeprefix("dns:///")  # gRPC's own way to write HOST:PORT
    if protocol != "grpc" or "://" in address:
        return endpoint
    return f"{'http' if variables.is_true(*_otlp(signal, 'INSECURE')) else 'https'}://{address}"


def _tls_files(signal: SignalName, in_file: dict[str, Any]) -> dict[str, Any]:
    files = {}
    for key, suffix in _FILE_VARIABLES.items():
        name = first_set(*_otlp(signal, suffix))
        files[key] = text(name) if name else in_file.get(key)
    if bool(files["cert_file"]) != bool(files["key_file"]):
        raise ConfigError(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
        )
    return files


def _request_settings(signal: SignalName, variables: Variables) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if name := first_set(*_otlp(signal, "HEADERS")):
        settings["headers_env"] = name
    if compression := variables.choice(get_args(Compression), *_otlp(signal, "COMPRESSION")):
        settings["compression"] = compression
    if (timeout := variables.milliseconds(*_otlp(signal, "TIMEOUT"))) is not None:
        seconds = timeout / 1000 if timeout >= _TIMEOUT_IN_MILLISECONDS_FROM else timeout
        settings["timeout"] = min(seconds, LONGEST_WAIT) or LONGEST_WAIT  # 0 means no limit
    return settings
