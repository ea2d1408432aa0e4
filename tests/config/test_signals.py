"""Which destination gets which signal, by the file, the standard variables and the flag."""

import pytest

from otel_slurm.support.errors import ConfigError

BOTH = ("metrics", "logs")
NAMED = '[[destinations]]\nname = "a"\nendpoint = "http://a"\n'
LOKI = '[[destinations]]\nname = "loki"\nendpoint = "http://loki"\nsignals = ["Logs"]\n'
DEFAULT = '[[destinations]]\nendpoint = "http://d"\nsignals = ["metrics", "logs"]\n'
CLOUD = '[grafana_cloud]\nendpoint = "https://cloud"\ninstance_id = 1\n'
ON, OFF = {"LOGS_EXPORTER": "otlp"}, {"LOGS_EXPORTER": "none"}
GENERAL = {"EXPORTER_OTLP_ENDPOINT": "http://v"}


@pytest.mark.parametrize(
    ("flags", "file", "variables", "expected"),
    [
        ("", None, GENERAL | {"EXPORTER_OTLP_LOGS_ENDPOINT": "not read"}, {"otlp": ("metrics",)}),
        ("--signals Metrics,logs", None, GENERAL | OFF, {"otlp": BOTH}),
        ("--signals logs", NAMED + CLOUD, {}, {"a": ("logs",), "grafana_cloud": ("logs",)}),
        ("--signals metrics", DEFAULT, ON, {"otlp": ("metrics",)}),
        ("", NAMED + LOKI, {}, {"a": ("metrics",), "loki": ("logs",)}),
        ("", NAMED + LOKI, ON | {"METRICS_EXPORTER": "otlp"}, {"a": ("metrics",), "loki": ("logs",)}),
        ("", NAMED + LOKI, OFF, {"a": ("metrics",)}),
        ("", NAMED, GENERAL | ON, {"a": ("metrics",), "otlp": BOTH}),
        ("", CLOUD + 'signals = ["metrics", "logs"]', {}, {"grafana_cloud": BOTH}),
        ("", CLOUD, ON, {"grafana_cloud": BOTH}),
        ("", DEFAULT, GENERAL, {"otlp": BOTH}),
        ("", DEFAULT, {"METRICS_EXPORTER": "prometheus"}, {"otlp": ("logs",)}),
        ("", None, ON, {"otlp": ("logs",)}),
        ("", None, ON | {"EXPORTER_OTLP_LOGS_ENDPOINT": "http://l/in"}, {"otlp": ("logs",)}),
    ],
)
def test_who_gets_what(settings, flags, file, variables, expected):
    config = settings(flags, file, **variables)
    assert {d.name: tuple(d.signals) for d in config.all_destinations()} == expected


def test_each_signal_keeps_to_its_own_variables(settings):
    own = {"EXPORTER_OTLP_METRICS_HEADERS": "key=secret", "EXPORTER_OTLP_LOGS_ENDPOINT": "http://l/in"}
    metrics, logs = settings(**GENERAL, **ON, **own).destinations
    assert (metrics.name, metrics.endpoint, metrics.signals) == ("otlp", "http://v", ("metrics",))
    assert (logs.name, logs.endpoint, logs.logs_path, logs.signals) == (
        "otlp_logs",
        "http://l/in",
        "",
        ("logs",),
    )
    assert (metrics.headers_env, logs.headers_env) == ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", None)


def test_logs_without_a_destination_get_a_warning(settings, caplog):
    settings("--signals metrics,logs")
    assert "nothing is pushed; give --otlp-endpoint" in caplog.text


@pytest.mark.parametrize(
    ("flags", "file", "message"),
    [
        ("--signals log", None, "the nearest valid one is 'logs'"),
        ("--signals ,", None, "signals is empty"),
        ("", NAMED + 'signals = ["events"]', "the valid ones are logs, metrics"),
        ("", "events.queue_mib = nan", "events.queue_mib must be at least 1"),
    ],
)
def test_a_mistake_is_named(settings, flags, file, message):
    with pytest.raises(ConfigError, match=message):
        settings(flags, file)
