"""A setting that is absurdly large ends the program with one line, in little time and memory."""

import itertools
import sys

import pytest

from otel_slurm import Cluster, Config, ConfigError, load_config
from otel_slurm.config import Destination, Rest, Server
from tests.cli.test_large_input import capped
from tests.support.page import Page

HUGE = "9" * 400


def lines(template, count):
    return "".join(f"{template.format(number)}\n" for number in range(count))


def listed(key, template, count):
    return f"{key} = [{','.join(repr(template.format(number)) for number in range(count))}]"


FILES = {
    "ranges": ("[node_attributes.rack]\n" + lines('"n{}-[0-999000]" = "r"', 30), "node_attributes"),
    "ranges together": ("[node_attributes.rack]\n" + lines('"n{}-[0-99900]" = "r"', 300), "is too long"),
    "ranges of patterns": ('[node_attributes.rack]\n"n[0-400000]*" = "r"', "is too long"),
    "long hosts": (f'[node_attributes.rack]\n"{"n" * 200}[0-400000]" = "r"', "is too long"),
    "400 digits": (f"max_series = {HUGE}", "max_series is out of range"),
    "5000 digits": (f"max_series = {'9' * 5000}", "out of range"),
    "hexadecimal": (f"[attributes]\nsite = 0x{'f' * 500_000}", "out of range"),
    "1e308": ("[events]\nqueue_mib = 1e308", "queue_mib"),
    "attributes": ("[attributes]\n" + lines("a{}='b'", 80_000), "attributes"),
    "long attributes": ("[attributes]\n" + lines(f"a{{}}='{'b' * 256}'", 99), "on every series"),
    "patterns": (listed("exclude_queues", "*{}*", 40_000), "exclude_queues is too long"),
    "long patterns": (listed("exclude_queues", "*a" * 120 + "{}", 1000), "exclude_queues is too long"),
    "long key": (f"[attributes]\n{'k' * 900_000} = [1]", "must be one text"),
    "commas": (f"include_pools = ['{'a,' * 500_000}']", "include_pools is too long"),
    "stars": (f"disable = ['{'*a' * 400_000}']", "more than 256 characters"),
    "brackets": (f"exclude_pools = ['{'[' * 900_000}']", "more than 256 characters"),
    "clusters": (lines("[[clusters]]\nname='{}'", 20_000), "20,000 clusters"),
    "dotted key": ("a." * 400_000 + "a = 1", "not valid TOML"),
    "interval": ("interval = 1e-320", "interval"),
}


def assert_refused(done, words):
    [line] = done.stderr.splitlines()
    assert (done.returncode, words in line, len(line) < 1000) == (2, True, True), line[:1000]


@pytest.mark.parametrize("name", FILES)
def test_a_file(tmp_path, name):
    text, words = FILES[name]
    (tmp_path / "agent.toml").write_text(text)
    assert_refused(capped("once", "--demo", "--config", tmp_path / "agent.toml"), words)


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (("--max-series", HUGE), {}, "max_series is out of range"),
        (("--cluster", "c" * 100_000), {}, "characters in"),
        ((), {"OTEL_SLURM_DISABLE": "*s," * 30_000}, "disable is too long"),
        ((), {"OTEL_RESOURCE_ATTRIBUTES": ",".join(f"a{n}=b" for n in range(10_000))}, "OTEL_RESOURCE_"),
    ],
    ids=["number", "name", "list", "attributes"],
)
def test_a_flag_or_a_variable(flags, env, words):
    assert_refused(capped("once", "--demo", *flags, env=env), words)


def numbers(kind):
    return [name for name, type_ in kind.__annotations__.items() if type_ in (int, float, float | None)]


TABLES = {
    Config: "",
    Server: "[server]\n",
    Destination: "[[destinations]]\nendpoint = 'http://127.0.0.1:1'\n",
}
TABLES[Rest] = "[[clusters]]\n[clusters.rest]\nurl = 'unix:/nowhere'\n"


@pytest.mark.parametrize("value", [HUGE, f"-{HUGE}", "1e308", "inf", "nan"], ids=lambda value: value[:5])
def test_every_number_has_bounds(tmp_path, value):
    for kind, heading in TABLES.items():
        for name in numbers(kind):
            text = f"{heading}{name} = {value}"  # only loaded
            (tmp_path / "agent.toml").write_text(text)
            with pytest.raises(ConfigError, match=name) as raised:
                load_config(tmp_path / "agent.toml")
            assert len(str(raised.value)) < 300


@pytest.mark.parametrize(
    "settings",
    [
        {"max_series": 10**5000},
        {"interval": 10**400},
        {"enable": itertools.repeat("users")},
        {"clusters": (Cluster(name=str(number)) for number in range(1000))},
        {"attributes": {f"a{number}": "b" for number in range(80_000)}},
        {"state_dir": "x" * 10**6},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_programs_arguments(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Config(**settings)


def test_a_large_sites_settings_are_within_the_limits(tmp_path):
    (tmp_path / "agent.toml").write_text(
        f"max_series = {sys.maxsize}\n{listed('exclude_queues', 'project{}', 10_000)}\n"
        "[account_attributes.department]\n"
        + lines("project{0} = 'd{0}'", 10_000)
        + "physics = 'science'\n[node_attributes.rack]\n"
        + lines("'r{0}n[001-100]' = 'r{0}'", 1000)
        + "'cpu[00-99]' = 'old'\n"
    )
    done = capped("once", "--demo", "--format", "prometheus", "--config", tmp_path / "agent.toml")
    page = Page.parse(done.stdout)
    assert page.total("slurm_queue_site_info", queue="physics", department="science") == 1
    assert page.total("slurm_node_site_info", node="cpu01", rack="old") == 1
