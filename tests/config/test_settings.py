"""Flags beat the environment, which beats the file."""

import pytest

FILE = """
interval = 10
disable = ["faults"]
[server]
listen = "127.0.0.1:1000"
[[destinations]]
endpoint = "http://file.example"
token_file = "token"
"""


def test_the_defaults(settings):
    config = settings()
    assert (config.interval, config.max_series, config.server.listen) == (60, 20000, "127.0.0.1:9464")
    assert config.all_destinations() == []


def test_the_order_of_precedence(settings):
    variables = {"METRIC_EXPORT_INTERVAL": "20000", "EXPORTER_PROMETHEUS_PORT": "2000"}
    found = [
        settings(file=FILE),
        settings(file=FILE, **variables),
        settings(
            "--interval 30 --listen 127.0.0.1:3000",
            FILE,
            SLURM_INTERVAL="25",
            SLURM_NO_LISTEN="1",
            **variables,
        ),
    ]
    assert [(c.interval, c.server.listen[-4:], c.server.enabled) for c in found] == [
        (10, "1000", True),
        (20, "2000", True),
        (30, "3000", True),
    ]
    assert settings("--enable faults", FILE).disable == []


def test_the_files_token_does_not_follow_to_another_endpoint(settings, tmp_path):
    [in_file] = settings(file=FILE).destinations
    assert in_file.token_file == str(tmp_path / "token")
    [moved] = settings(file=FILE, EXPORTER_OTLP_ENDPOINT="http://variable.example").destinations
    assert (moved.endpoint, moved.token_file) == ("http://variable.example", None)
    [flagged] = settings(
        "--otlp-endpoint http://flag.example", FILE, EXPORTER_OTLP_ENDPOINT="http://v"
    ).destinations
    assert flagged.endpoint == "http://flag.example"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"METRICS_ENDPOINT": "http://b/x"}, {"endpoint": "http://b/x", "metrics_path": ""}),
        ({"PROTOCOL": "GRPC", "ENDPOINT": "a:4317"}, {"endpoint": "https://a:4317", "protocol": "grpc"}),
        ({"PROTOCOL": "grpc", "ENDPOINT": "a:4317", "INSECURE": "true"}, {"endpoint": "http://a:4317"}),
        ({"TIMEOUT": "5000"}, {"timeout": 5}),
        ({"TIMEOUT": "5"}, {"timeout": 5}),
        ({"COMPRESSION": "gzip", "METRICS_COMPRESSION": "none"}, {"compression": "none"}),
        ({"CERTIFICATE": "/ca.pem"}, {"ca_file": "/ca.pem"}),
    ],
)
def test_the_standard_otlp_variables(settings, variables, expected):
    given = {
        f"EXPORTER_OTLP_{name}": value for name, value in ({"ENDPOINT": "https://a"} | variables).items()
    }
    [destination] = settings(**given).destinations
    assert {key: getattr(destination, key) for key in expected} == expected


def test_otel_metrics_exporter_chooses_the_paths(settings):
    pushing, serving = settings(METRICS_EXPORTER="otlp"), settings(file=FILE, METRICS_EXPORTER="prometheus")
    assert (pushing.server.enabled, pushing.destinations[0].endpoint) == (False, "http://localhost:4318")
    assert (serving.server.enabled, serving.all_destinations()) == (True, [])


@pytest.mark.parametrize("path", ["", "/", "/otlp", "/otlp/v1/metrics"])
def test_grafana_cloud_takes_its_url_in_any_usual_form(settings, path):
    config = settings(
        SLURM_GRAFANA_CLOUD_ENDPOINT=f"https://g.example{path}", SLURM_GRAFANA_CLOUD_INSTANCE_ID="12"
    )
    [destination] = config.all_destinations()
    assert (destination.endpoint, destination.username) == ("https://g.example/otlp", "12")


def test_cluster_names_the_only_cluster_or_picks_one_of_several(settings):
    assert settings("--cluster x").clusters[0].name == "x"
    [picked] = settings(
        "--cluster b", "[[clusters]]\nname='a'\n[[clusters]]\nname='b'\nqueue='user'"
    ).clusters
    assert (picked.name, picked.queue) == ("b", "user")


def test_the_files_protocol_does_not_follow_to_another_endpoint(settings):
    [moved] = settings("--otlp-endpoint http://b", FILE + 'protocol = "grpc"').destinations
    assert moved.protocol == "http/protobuf"


def test_flags_beat_variables_that_say_the_opposite(settings):
    assert settings("--disable users", SLURM_ENABLE="users", LOG_LEVEL="trace").enable == []
    config = settings("--otlp-endpoint http://b", FILE + 'name = "named"', METRICS_EXPORTER="prometheus")
    assert [destination.endpoint for destination in config.destinations] == ["http://b"]
