"""Lays the standard OTEL_* variables, and the flags that stand for them, over the file's settings."""

import logging
import os
from typing import Any, get_args
from urllib.parse import unquote

from msgspec.structs import asdict

from otel_slurm.config.schema import (
    DEFAULT_DESTINATION,
    Compression,
    Config,
    Destination,
    GrafanaCloud,
    Protocol,
    Server,
    changed,
    is_header_name,
    not_one_of,
    split_address,
)
from otel_slurm.support.credentials import header_value, read_variable
from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import keep_secret

log = logging.getLogger(__name__)

_EXPORTERS = ("otlp", "prometheus", "none")
_FILE_VARIABLES = {"ca_file": "CERTIFICATE", "cert_file": "CLIENT_CERTIFICATE", "key_file": "CLIENT_KEY"}
# The specification counts timeouts in milliseconds and the Python SDK in seconds. No export fits in
# 0.3 s and nobody waits 5 minutes for one, so the number tells which was meant.
_TIMEOUT_IN_MILLISECONDS_FROM = 300


def with_environment(config: Config, endpoint: str | None = None, protocol: str | None = None) -> Config:
    """`endpoint` and `protocol` come from flags, and beat the variables."""
    if (_variable("OTEL_SDK_DISABLED") or "").lower() == "true":
        raise ConfigError("OTEL_SDK_DISABLED is true, which would silence every metric; unset it")
    settings: dict[str, Any] = {}
    if _variable("OTEL_METRIC_EXPORT_INTERVAL"):
        settings["interval"] = _number("OTEL_METRIC_EXPORT_INTERVAL") / 1000
    if not config.state_dir and (directories := _variable("STATE_DIRECTORY")):  # systemd's
        settings["state_dir"] = directories.partition(":")[0]
    exporters = _exporters()
    settings["server"] = _server(config.server, exporters)
    if exporters and "otlp" not in exporters:
        flagged = [_default_destination(None, endpoint, protocol, required=False)] if endpoint else []
        return changed(config, **settings, destinations=flagged, grafana_cloud=None)
    settings["grafana_cloud"] = _grafana_cloud(config.grafana_cloud)
    required = "otlp" in exporters and not (config.destinations or settings["grafana_cloud"])
    in_file = next((d for d in config.destinations if d.name == DEFAULT_DESTINATION), None)
    default = _default_destination(in_file, endpoint, protocol, required)
    named = [d for d in config.destinations if d is not in_file]
    return changed(config, **settings, destinations=(*named, default) if default else named)


def headers_in(variable: str) -> dict[str, str]:
    """The headers in a variable of the form name=value,name=value. Errors never quote it."""
    headers = {}
    for position, item in enumerate(keep_secret(read_variable("headers_env", variable)).split(","), 1):
        name, equals, value = item.strip().partition("=")
        if equals and is_header_name(name.strip()):
            headers[name.strip().lower()] = header_value(
                name, unquote(value), f"header {position} of {variable}"
            )
        elif item.strip():
            raise ConfigError(
                f"header {position} of {variable} is not of the form name=value, without quotes"
            )
    return headers


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _otlp_variable(suffix: str) -> str | None:
    """The name of the most specific variable that is set."""
    names = (f"OTEL_EXPORTER_OTLP_METRICS_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")
    return next((name for name in names if _variable(name)), None)


def _number(name: str) -> float:
    try:
        return float(os.environ[name])
    except ValueError:
        raise ConfigError(f"{name} must be a number, not {os.environ[name]!r}") from None


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value.strip().lower() not in choices:
        raise not_one_of(f"value of {name}:", value, choices)
    return value.strip().lower()


def _exporters() -> set[str]:
    names = (_variable("OTEL_METRICS_EXPORTER") or "").split(",")
    return {_choice("OTEL_METRICS_EXPORTER", name, _EXPORTERS) for name in names if name.strip()}


def _server(server: Server, exporters: set[str]) -> Server:
    host, port = split_address(server.listen)
    host = _variable("OTEL_EXPORTER_PROMETHEUS_HOST") or host
    listen = f"{host}:{_variable('OTEL_EXPORTER_PROMETHEUS_PORT') or port}"
    enabled = "prometheus" in exporters if exporters else server.enabled
    return changed(server, listen=listen, enabled=enabled)


def _grafana_cloud(in_file: GrafanaCloud | None) -> GrafanaCloud | None:
    settings = asdict(in_file) if in_file else {}
    if in_file and _variable("OTEL_SLURM_GRAFANA_CLOUD_TOKEN"):
        settings |= {"token_file": None, "token_env": "OTEL_SLURM_GRAFANA_CLOUD_TOKEN"}
    for key in ("endpoint", "instance_id", "token_file"):
        if value := _variable(f"OTEL_SLURM_GRAFANA_CLOUD_{key.upper()}"):
            settings[key] = value
    for key in ("endpoint", "instance_id"):
        if settings and key not in settings:
            raise ConfigError(f"Grafana Cloud also needs OTEL_SLURM_GRAFANA_CLOUD_{key.upper()}")
    return GrafanaCloud(**settings) if settings else None


def _default_destination(
    in_file: Destination | None, endpoint: str | None, protocol: str | None, required: bool
) -> Destination | None:
    settings: dict[str, Any] = asdict(in_file) if in_file else {}
    if protocol is None and (name := _otlp_variable("PROTOCOL")):
        protocol = _choice(name, os.environ[name], get_args(Protocol))
    name = None if endpoint else _otlp_variable("ENDPOINT")
    if endpoint := endpoint or _variable(name or ""):
        endpoint = _with_scheme(endpoint, protocol)
        if endpoint != settings.get("endpoint"):
            settings = {"endpoint": endpoint}  # the file's credentials and protocol are for its endpoint
        if name and "_METRICS_" in name:
            settings["metrics_path"] = ""
    elif not in_file:
        if not required:
            return None
        settings["endpoint"] = f"http://localhost:{4317 if protocol == 'grpc' else 4318}"
    tls = settings["endpoint"].lower().startswith("https:")
    if protocol:
        settings["protocol"] = protocol
    return Destination(**settings | _transport_variables(tls))


def _with_scheme(endpoint: str, protocol: str | None) -> str:
    if protocol != "grpc" or "://" in endpoint:
        return endpoint
    insecure = (_variable(_otlp_variable("INSECURE") or "") or "").lower() == "true"
    return f"{'http' if insecure else 'https'}://{endpoint}"


def _transport_variables(tls: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, suffix in _FILE_VARIABLES.items():
        if tls and (name := _otlp_variable(suffix)):
            settings[key] = _variable(name)
    if name := _otlp_variable("HEADERS"):
        settings["headers_env"] = name
    if name := _otlp_variable("COMPRESSION"):
        settings["compression"] = _choice(name, os.environ[name], get_args(Compression))
    if name := _otlp_variable("TIMEOUT"):
        timeout = _number(name)
        settings["timeout"] = timeout / 1000 if timeout >= _TIMEOUT_IN_MILLISECONDS_FROM else timeout
    if (name := _otlp_variable("TEMPORALITY_PREFERENCE")) and os.environ[name].lower() != "cumulative":
        log.warning("%s is ignored: the agent always sends cumulative values", name)
    return settings
