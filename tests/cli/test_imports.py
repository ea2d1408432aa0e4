"""A command loads only the libraries that it uses, so that it starts quickly."""

import re

import pytest

from tests.support.agent import RunningAgent, cli
from tests.support.receiver import Receiver

LIST_IMPORTS = {"PYTHONPROFILEIMPORTTIME": 1}
SLOW = {
    "grpc",
    "jinja2",
    "tornado",
    "opentelemetry",
    "prometheus_client",
    "google.protobuf",
    "requests",
    "rich",
}


def slow_libraries_in(log):
    return SLOW & set(re.findall(r"^import time:.*\| +([\w.]+)$", log, re.MULTILINE))


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        ("--version", set()),
        ("job 16 --demo", set()),
        ("inventory --demo", set()),
        ("once --demo --format json", set()),
        ("report --demo --format json", set()),
        ("once --demo", {"rich"}),
        ("once --demo --format prometheus", {"opentelemetry", "prometheus_client"}),
    ],
)
def test_a_short_command(command, needed):
    done = cli(*command.split(), env=LIST_IMPORTS)
    assert done.returncode == 0, done.stderr
    assert slow_libraries_in(done.stderr) == needed


def test_an_agent_that_pushes_by_http_loads_no_grpc(tmp_path):
    with Receiver() as receiver:
        with RunningAgent(tmp_path, "--demo", "--otlp-endpoint", receiver.url, env=LIST_IMPORTS) as agent:
            agent.wait_until(lambda: receiver.requests, "a push")
        assert slow_libraries_in(agent.log) == SLOW - {"grpc", "rich"}


def test_the_help_lists_every_command_and_a_typo_gets_the_nearest():
    listed = re.findall(r"^  (\w+) ", cli("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert listed == ["check", "inventory", "job", "node", "once", "record", "report", "run"]
    assert cli("runn").stderr == "otel-slurm: No such command 'runn'. Did you mean 'run'?\n"
