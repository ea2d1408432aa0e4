"""The standard OTEL_* variables, with values that are wrong or meant for another program."""

import time

import pytest
from opentelemetry import environment_variables as api_variables
from opentelemetry.sdk import environment_variables as sdk_variables

from otel_slurm.config.environment import headers_in
from otel_slurm.support.errors import ConfigError
from tests.support.agent import RunningAgent, cli
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn

WEEK = 7 * 86400
# These settings are only resolved. Nothing is sent.
PUSHING = {"EXPORTER_OTLP_ENDPOINT": "https://a.example"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("METRICS_EXPORTER", "console"),
        ("EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("EXPORTER_OTLP_METRICS_PROTOCOL", "http"),
        ("EXPORTER_OTLP_COMPRESSION", "zstd"),
        *(("EXPORTER_OTLP_TIMEOUT", value) for value in ("10s", "-1", "nan", "inf")),
        *(("METRIC_EXPORT_INTERVAL", value) for value in ("1m", "0", "-5", "nan", "1e12")),
        *(("EXPORTER_PROMETHEUS_PORT", value) for value in ("http", "-1", "65536", "tcp://a:9464")),
        ("SDK_DISABLED", "1"),
        ("LOG_LEVEL", "loud"),
        ("METRIC_EXPORT_TIMEOUT", "30000"),
        ("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
        ("EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram"),
        ("CONFIG_FILE", "otel.yaml"),
    ],
)
def test_a_value_that_cannot_be_used_is_ignored_with_a_warning(settings, caplog, name, value):
    unset = settings(file="interval = 10", **PUSHING)
    assert settings(file="interval = 10", **PUSHING, **{name: " "}) == unset
    assert caplog.messages == []
    assert settings(file="interval = 10", **PUSHING, **{name: value}) == unset
    [warning] = caplog.messages
    assert f"OTEL_{name}={value} is ignored; " in warning


def test_the_known_exporters_of_a_list_hold(settings):
    config = settings(METRICS_EXPORTER="Console, OTLP,", **PUSHING)
    assert (config.server.enabled, len(config.destinations)) == (False, 1)


def test_no_exporter_is_said(settings, caplog):
    config = settings(METRICS_EXPORTER="none", **PUSHING)
    assert (config.server.enabled, config.all_destinations()) == (False, [])
    assert "OTEL_METRICS_EXPORTER=none turns off" in caplog.text


@pytest.mark.parametrize(
    ("variables", "key", "expected"),
    [
        ({"TIMEOUT": "0"}, "timeout", WEEK),
        ({"TIMEOUT": str(2**31 - 1)}, "timeout", WEEK),
        ({"METRICS_TIMEOUT": "soon", "TIMEOUT": "2000"}, "timeout", 2),
        ({"METRICS_PROTOCOL": "http/json", "PROTOCOL": "grpc"}, "protocol", "grpc"),
        ({"METRICS_COMPRESSION": "zstd", "COMPRESSION": " None "}, "compression", "none"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "a:1", "INSECURE": "yes"}, "endpoint", "https://a:1"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "dns:///a:1", "INSECURE": "TRUE"}, "endpoint", "http://a:1"),
        ({"TRACES_ENDPOINT": "http://b", "TRACES_PROTOCOL": "grpc"}, "protocol", "http/protobuf"),
    ],
)
def test_the_destination(settings, variables, key, expected):
    given = PUSHING | {f"EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    assert getattr(settings(**given).destinations[0], key) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EXPORTER_OTLP_ENDPOINT", "a.example:4318"),
        ("EXPORTER_OTLP_METRICS_ENDPOINT", '"http://a.example"'),
        ("EXPORTER_OTLP_CLIENT_KEY", "/key.pem"),
        ("SERVICE_NAME", "caf\udce9"),
        ("RESOURCE_ATTRIBUTES", "site=caf\udce9"),
    ],
)
def test_what_cannot_safely_be_ignored_is_an_error_that_names_the_variable(settings, name, value):
    with pytest.raises(ConfigError, match=f"OTEL_{name}"):
        settings(**PUSHING | {name: value})


def test_headers(monkeypatch):
    monkeypatch.setenv("HEADERS", " Authorization = Basic%20YQ== , X-Tenant=a b,")
    assert headers_in("HEADERS") == {"authorization": "Basic YQ==", "x-tenant": "a b"}
    for wrong in ('Authorization="Bearer abcd"', '"a=b"', "Authorization: Bearer abcd"):
        monkeypatch.setenv("HEADERS", wrong)
        with pytest.raises(ConfigError, match="header 1 of HEADERS is not of the form name=value"):
            headers_in("HEADERS")


def test_a_misspelt_variable_of_ours(settings, caplog):
    settings(SLURM_PROFILES="armada", SLURM_SERVICE_HOST="a", SLURM_PORT="tcp://a:1")
    assert caplog.messages == ["OTEL_SLURM_PROFILES is no setting; did you mean OTEL_SLURM_PROFILE?"]


@pytest.mark.parametrize(
    ("flags", "variables", "interval", "unit"),
    [
        ("", {"METRIC_EXPORT_INTERVAL": "60"}, 1, "milliseconds"),
        ("--demo", {"METRIC_EXPORT_INTERVAL": "60"}, 0.06, "milliseconds"),
        ("--interval 0.5", {"METRIC_EXPORT_INTERVAL": "60"}, 1, "in seconds"),
        ("--interval 5", {"METRIC_EXPORT_INTERVAL": "60"}, 5, None),
        ("--demo --interval 0.5", {}, 0.5, None),
        ("", {"METRIC_EXPORT_INTERVAL": "1000"}, 1, None),
    ],
)
def test_only_a_replay_is_read_more_than_once_a_second(settings, caplog, flags, variables, interval, unit):
    assert settings(flags, **variables).interval == interval
    assert [unit in message for message in caplog.messages] == ([True] if unit else [])


def test_an_interval_meant_as_seconds_spares_the_controller_and_fails_check(tmp_path):
    slurm = StandIn(tmp_path)
    env = slurm.env | {"OTEL_METRIC_EXPORT_INTERVAL": "60", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    done = cli("check", "--listen", "127.0.0.1:0", env=env)
    assert done.returncode == 1
    assert "FAIL  OTEL_METRIC_EXPORT_INTERVAL is in milliseconds" in done.stdout
    assert "warn  OTEL_EXPORTER_OTLP_PROTOCOL=http/json is ignored" in done.stdout

    slurm.behave("jobs", f"date +%s.%N >> {tmp_path}/asked")
    (tmp_path / "asked").touch()
    began = time.time()
    with RunningAgent(tmp_path, env=env) as agent:
        agent.wait_until(lambda: (tmp_path / "asked").read_text().count("\n") >= 6, "six readings")
    assert float((tmp_path / "asked").read_text().split()[5]) - began >= 5


@pytest.mark.parametrize("value", ["", "nonsense"])
def test_no_variable_that_the_sdk_knows_stops_the_agent(tmp_path, value):
    names = [name for module in (api_variables, sdk_variables) for name in dir(module)]
    # These say where the data goes and who may see it. A wrong one is an error.
    addressing = ("_ENDPOINT", "_HEADERS", "_PROMETHEUS_HOST")
    env = {name: value for name in names if name.startswith("OTEL_") and not name.endswith(addressing)}
    assert len(env) > 50
    with Receiver() as receiver:
        with RunningAgent(tmp_path, "--demo", "--otlp-endpoint", receiver.url, env=env) as agent:
            assert agent.page().total("slurm_cluster_job_count") == 1016
            agent.wait_until(lambda: receiver.requests, "an export")
        assert (" is ignored; " in agent.log) == bool(value)
