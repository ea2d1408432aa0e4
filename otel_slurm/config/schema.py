"""Every setting, with its default. docs/reference/settings.md explains them."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, TypeVar, get_args
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import asdict

from otel_slurm.config.events import Events
from otel_slurm.config.limits import (
    LARGEST_AMOUNT,
    LONGEST_NAME,
    MOST_TABLES,
    check_count,
    check_names,
    convert_fields,
)
from otel_slurm.config.node import NodeSettings
from otel_slurm.config.prices import Price
from otel_slurm.support.errors import ConfigError

Protocol = Literal["http/protobuf", "grpc"]
Compression = Literal["gzip", "none"]
SignalName = Literal["metrics", "logs"]
HistoryMode = Literal["auto", "accounting", "readings"]
QueueField = Literal["account", "partition", "user"]

AttributeTables = dict[str, dict[str, str]]  # for each attribute, patterns and their values

Settings = TypeVar("Settings", bound=Struct)

FORMAT_VERSION = 1
DEFAULT_DESTINATION = "otlp"
GRAFANA_CLOUD = "grafana_cloud"
FEWEST_SERIES = 500
LONGEST_WAIT = 7 * 86400
_NEAR = 0.7  # how alike two names must be for one to be a slip for the other
_MOST_NAMES_LISTED = 40
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,127}")
_LONGEST_ATTRIBUTE_VALUE = 256
_MOST_ATTRIBUTES = 100  # in one table
_LARGEST_ATTRIBUTES = 4096
_MOST_HEADERS = 100
_LISTS_OF_A_CLUSTER = ("node_types", "exclude_pools", "exclude_queues", "include_pools", "include_queues")
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # control characters and stray bytes
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


def changed(settings: Settings, **changes: Any) -> Settings:
    """A copy, checked as a new one is."""
    return type(settings)(**asdict(settings) | changes)


def not_one_of(kind: str, given: str, valid: Collection[str], prefix: str = "") -> ConfigError:
    """`prefix` is shown before the names, but does not count towards their likeness."""
    problem = f"unknown {kind} {prefix + given[:80]!r}"
    if nearest := difflib.get_close_matches(given[:80].lower(), valid, n=1, cutoff=_NEAR):
        return ConfigError(f"{problem}; the nearest valid one is {prefix + nearest[0]!r}")
    if not valid or len(valid) > _MOST_NAMES_LISTED:
        return ConfigError(problem)
    return ConfigError(f"{problem}; the valid ones are {', '.join(valid)}")


def is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 5 and int(text) <= 65535


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and is_port(port)):
        raise ConfigError(f"listen must be HOST:PORT, such as 127.0.0.1:9464, not {address[:80]!r}")
    return host.strip("[]"), int(port)


def is_header_name(name: str) -> bool:
    return _HEADER_NAME.fullmatch(name) is not None


def _check_seconds(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value <= LONGEST_WAIT:
            raise ConfigError(f"{name} must be a number of seconds above 0 and up to a week, not {value:g}")


def _check_least(least: int, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value >= least:
            raise ConfigError(f"{name} must be at least {least}, not {value}")
        if isinstance(value, float) and value > LARGEST_AMOUNT:
            raise ConfigError(f"{name} must be at most {LARGEST_AMOUNT:g}, not {value:g}")


def _check_choice(name: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise not_one_of(name, value, choices)


def check_signals(signals: Sequence[str]) -> None:
    if not signals:
        raise ConfigError("signals is empty; give metrics, logs or both")
    for signal in signals:
        _check_choice("signal", signal, get_args(SignalName))


def _check_one_at_most(**settings: object) -> None:
    given = [name for name, value in settings.items() if value]
    if len(given) > 1:
        raise ConfigError(f"{' and '.join(given)} cannot be used together")


def check_url(name: str, url: str, schemes: Sequence[str], password_allowed: bool = False) -> None:
    # The messages leave the value out, because a mistyped URL may hold a password.
    if "@" in url and not password_allowed:
        raise ConfigError(f"{name} must not hold credentials; give them in a file or the environment")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ConfigError(f"{name} must be a URL such as {schemes[0]}://HOST:PORT, without a query")


def _check_distinct(table: str, names: Sequence[str | None]) -> None:
    if len(names) > 1 and (None in names or len(set(names)) < len(names)):
        raise ConfigError(f"each of several [[{table}]] needs a name of its own")


def _check_attributes(settings: "Config | Cluster") -> None:
    for key in ("attributes", "account_attributes", "node_attributes"):
        check_count(f"names in {key}", len(getattr(settings, key)), _MOST_ATTRIBUTES)
    size = sum(len(name) + len(value) for name, value in settings.attributes.items())
    check_count("characters in attributes, which go on every series", size, _LARGEST_ATTRIBUTES)
    for name, value in settings.attributes.items():
        _check_attribute_name("attributes", name)
        _check_attribute_value(f"attributes.{name}", value)
    for key in ("account_attributes", "node_attributes"):
        for name, table in getattr(settings, key).items():
            _check_attribute_name(key, name)
            for pattern, value in table.items():
                _check_attribute_value(f"{key}.{name}.{pattern[:80]}", value)


def _check_attribute_name(key: str, name: str) -> None:
    if not _ATTRIBUTE_NAME.fullmatch(name):
        raise ConfigError(
            f"{key}: the name {name[:80]!r} must start with a letter, and hold only ASCII letters, "
            "digits, _, . and -"
        )


def _check_attribute_value(key: str, value: str) -> None:
    if not value.strip():
        raise ConfigError(f"{key} is empty; give it a value, or leave it out")
    if len(value) > _LONGEST_ATTRIBUTE_VALUE or _NOT_TEXT.search(value):
        raise ConfigError(f"{key} must be one line of text, of up to {_LONGEST_ATTRIBUTE_VALUE} characters")


def _check_includes(settings: "Config | Cluster") -> None:
    """Refuses an include_ list with a blank name.

    A template that left a name blank must not lift the limit.
    """
    for key in ("include_pools", "include_queues"):
        if any(not name.replace(",", "").strip() for name in getattr(settings, key) or ()):
            raise ConfigError(f"{key} holds an empty name; to include all, leave the key out")


def _lists_of_names(config: "Config") -> Iterator[tuple[str, Collection[str]]]:
    """Each list with its key. The host lists of node_attributes are counted where they are expanded."""
    for key in ("enable", "disable", "profiles"):
        yield key, getattr(config, key)
    yield "node.disable", config.node.disable
    for settings in config.with_clusters():
        for key in _LISTS_OF_A_CLUSTER:
            yield key, getattr(settings, key) or ()
        for table in settings.account_attributes.values():
            yield "account_attributes", table


class Rest(Struct, frozen=True, kw_only=True):
    url: str
    user: str | None = None
    token_env: str = "SLURM_JWT"
    token_file: str | None = None
    token_command: Sequence[str] = ()
    ca_file: str | None = None
    max_jobs: int = 20_000

    def __post_init__(self) -> None:
        convert_fields(self)
        if not re.fullmatch(r"unix:.+", self.url):
            check_url("the slurmrestd url (or unix:PATH)", self.url, ("https", "http"))
        if self.user and not (self.user.isascii() and self.user.isprintable()):
            raise ConfigError("user must be one line of ASCII text")
        _check_one_at_most(token_file=self.token_file, token_command=self.token_command)
        _check_least(1, max_jobs=self.max_jobs)


class Cluster(Struct, frozen=True, kw_only=True):
    name: str | None = None
    bin_dir: str | None = None
    slurm_conf: str | None = None
    rest: Rest | None = None
    replay: str | None = None
    # None takes the top-level setting of the same name.
    queue: QueueField | None = None
    node_types: Sequence[str] | None = None
    exclude_pools: Sequence[str] | None = None
    exclude_queues: Sequence[str] | None = None
    include_pools: Sequence[str] | None = None
    include_queues: Sequence[str] | None = None
    # These add to the top-level tables, and win where a name is in both.
    attributes: dict[str, str] = field(default_factory=dict)
    account_attributes: AttributeTables = field(default_factory=dict)
    node_attributes: AttributeTables = field(default_factory=dict)

    def __post_init__(self) -> None:
        convert_fields(self)
        check_count("characters in a cluster's name", len(self.name or ""), LONGEST_NAME)
        if self.name is not None and not (self.name and self.name.isprintable()):
            raise ConfigError("a cluster's name must be one line of UTF-8 text")
        _check_one_at_most(rest=self.rest, replay=self.replay)
        _check_attributes(self)
        _check_includes(self)
        _check_choice("queue", self.queue, get_args(QueueField))


class Server(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    listen: str = "127.0.0.1:9464"
    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    token_file: str | None = None
    token_env: str | None = None
    ignore_private_data: bool = False
    max_clients: int = 64
    client_timeout: float = 10

    def __post_init__(self) -> None:
        convert_fields(self)
        split_address(self.listen)
        _check_credentials(self)
        _check_least(1, max_clients=self.max_clients)
        _check_seconds(client_timeout=self.client_timeout)


class Client(Struct, frozen=True, kw_only=True):
    """How the agent reaches a server, and proves who it is."""

    timeout: float = 10
    username: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    token_file: str | None = None
    token_env: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    headers_env: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    proxy: str | None = None


class Destination(Client, frozen=True, kw_only=True):
    endpoint: str
    name: str = DEFAULT_DESTINATION
    protocol: Protocol = "http/protobuf"
    signals: Sequence[SignalName] = ("metrics",)
    metrics_path: str = "/v1/metrics"
    logs_path: str = "/v1/logs"
    compression: Compression = "gzip"
    batch_size: int = 5000
    queue_mib: float | None = None

    def __post_init__(self) -> None:
        convert_fields(self)
        check_count("characters in a destination's name", len(self.name), LONGEST_NAME)
        _check_client(self, "the OTLP endpoint", self.endpoint)
        _check_choice("protocol", self.protocol, get_args(Protocol))
        check_signals(self.signals)
        _check_choice("compression", self.compression, get_args(Compression))
        _check_least(1, batch_size=self.batch_size)
        _check_least(0, queue_mib=self.queue_mib)


class Prometheus(Client, frozen=True, kw_only=True):
    """A store that has the node agents' series, and answers Prometheus's query API."""

    url: str

    def __post_init__(self) -> None:
        convert_fields(self)
        _check_client(self, "the Prometheus url", self.url)


def _check_client(settings: Client, url_name: str, url: str) -> None:
    check_count("headers", len(settings.headers), _MOST_HEADERS)
    check_url(url_name, url, ("https", "http"))
    if settings.proxy:
        check_url("proxy", settings.proxy, ("http", "https"), password_allowed=True)
    if (settings.ca_file or settings.cert_file) and urlsplit(url).scheme != "https":
        raise ConfigError("ca_file and cert_file need an https:// endpoint")
    for name, value in settings.headers.items():
        if not (is_header_name(name) and value.isascii() and value.isprintable()):
            raise ConfigError("headers must have plain names, and values of one line of ASCII text")
    _check_credentials(settings)
    _check_seconds(timeout=settings.timeout)


def _check_credentials(settings: Server | Client) -> None:
    password = settings.password_file or settings.password_env
    if bool(settings.username) != bool(password):
        raise ConfigError("username goes together with password_file or password_env")
    _check_one_at_most(username=settings.username, token=settings.token_file or settings.token_env)
    if bool(settings.cert_file) != bool(settings.key_file):
        raise ConfigError("cert_file and key_file go together")


class GrafanaCloud(Struct, frozen=True, kw_only=True):
    endpoint: str
    instance_id: int | str
    signals: Sequence[SignalName] = ("metrics",)
    token_file: str | None = None
    token_env: str = "OTEL_SLURM_GRAFANA_CLOUD_TOKEN"
    ca_file: str | None = None
    proxy: str | None = None

    def __post_init__(self) -> None:
        convert_fields(self)
        check_url("the Grafana Cloud endpoint", self.endpoint, ("https",))
        check_signals(self.signals)

    def destination(self) -> Destination:
        # The portal shows the URL with /otlp; people also paste the bare host, or the full path.
        base = self.endpoint.rstrip("/").removesuffix("/v1/metrics").removesuffix("/v1/logs")
        return Destination(
            name=GRAFANA_CLOUD,
            endpoint=base if urlsplit(base).path else f"{base}/otlp",
            signals=self.signals,
            username=str(self.instance_id),
            password_file=self.token_file,
            password_env=self.token_env,
            ca_file=self.ca_file,
            proxy=self.proxy,
        )


class Config(Struct, frozen=True, kw_only=True):
    """All settings. The fields are the keys of the TOML file."""

    version: int = FORMAT_VERSION
    interval: float = 60
    slow_interval: float = 300
    timeout: float = 30
    history: HistoryMode = "auto"
    max_catch_up: float = 366 * 86400
    state_dir: str | None = None
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    profiles: Sequence[str] = ()
    max_series: int = 20_000
    max_faults: int = 1000
    max_usage_jobs: int = 200
    max_reply_mib: int = 512
    queue: QueueField = "account"
    node_types: Sequence[str] = ()
    exclude_pools: Sequence[str] = ()
    exclude_queues: Sequence[str] = ()
    include_pools: Sequence[str] = ()
    include_queues: Sequence[str] = ()
    attributes: dict[str, str] = field(default_factory=dict)
    account_attributes: AttributeTables = field(default_factory=dict)
    node_attributes: AttributeTables = field(default_factory=dict)
    clusters: Sequence[Cluster] = (Cluster(),)
    events: Events = Events()
    node: NodeSettings = NodeSettings()
    server: Server = Server()
    destinations: Sequence[Destination] = ()
    grafana_cloud: GrafanaCloud | None = None
    prometheus: Prometheus | None = None
    prices: Sequence[Price] = ()

    def __post_init__(self) -> None:
        convert_fields(self)
        if self.version != FORMAT_VERSION:
            raise ConfigError(f"version is {self.version}, but this release reads version {FORMAT_VERSION}")
        if not self.clusters:
            raise ConfigError("clusters is empty; leave it out to read the local cluster")
        check_count("clusters", len(self.clusters), MOST_TABLES)
        check_count("destinations", len(self.destinations), MOST_TABLES)
        check_names(_lists_of_names(self))
        _check_seconds(interval=self.interval, slow_interval=self.slow_interval, timeout=self.timeout)
        _check_choice("history", self.history, get_args(HistoryMode))
        _check_least(600, max_catch_up=self.max_catch_up)
        _check_least(FEWEST_SERIES, max_series=self.max_series)
        _check_least(0, max_faults=self.max_faults)
        _check_least(1, max_usage_jobs=self.max_usage_jobs, max_reply_mib=self.max_reply_mib)
        _check_choice("queue", self.queue, get_args(QueueField))
        _check_attributes(self)
        _check_includes(self)
        _check_distinct("clusters", [cluster.name for cluster in self.clusters])
        _check_distinct("destinations", [destination.name for destination in self.all_destinations()])

    def with_clusters(self) -> "list[Config | Cluster]":
        """The top level and each cluster, which have some keys in common."""
        return [self, *self.clusters]

    def all_destinations(self) -> list[Destination]:
        return [*self.destinations, *([self.grafana_cloud.destination()] if self.grafana_cloud else [])]

    def destinations_for(self, signal: str) -> list[Destination]:
        return [destination for destination in self.all_destinations() if signal in destination.signals]
