"""Each mistake gets one line that names it, and never a traceback."""

import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.agent import PROGRAM, cli, once

DESTINATION = '[[destinations]]\nendpoint = "https://127.0.0.1:1"\n'


def complaint(done, status=2):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    [line] = done.stderr.splitlines()
    assert line.startswith("otel-slurm: ")
    return line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("intervall = 5", "unknown key 'intervall'; the nearest valid one is 'interval'"),
        ("[server]\nlisen = 'x'", "'server.lisen'; the nearest valid one is 'server.listen'"),
        ("interval = '60'", "interval: Expected float, got str"),
        ("interval = 0", "interval must be a number of seconds above 0"),
        ("timeout = nan", "timeout must be"),
        ("max_series = 10", "max_series must be at least 500"),
        ("queue = 'acount'", "the nearest valid one is 'account'"),
        ("enable = ['user']", "unknown family 'user'; the nearest valid one is 'users'"),
        ("profiles = ['vpenso', 'ubccr']", "share 40 metric names"),
        ("interval = ", "is not valid TOML"),
        ("version = 2\nnew_key = 1", "this release reads version 1"),
        ("[destinations]\nendpoint = 'http://a'", "write [[destinations]]"),
        ("[[clusters]]\n[[clusters]]", "needs a name of its own"),
        ("[[destinations]]\nname = 'a'", "missing required field endpoint"),
        (DESTINATION + "token_file = 'absent'", "cannot read token_file"),
        (DESTINATION + "ca_file = 'absent'", "cannot use ca_file"),
        (DESTINATION + "username = 'me'", "username goes together with"),
        (
            "[grafana_cloud]\nendpoint = 'https://127.0.0.1:1'\ninstance_id = 1",
            "OTEL_SLURM_GRAFANA_CLOUD_TOKEN",
        ),
        pytest.param("#" * 2**20, "larger than the limit of 1 MiB", id="too large"),
    ],
)
def test_a_wrong_config_file(tmp_path, text, words):
    (tmp_path / "agent.toml").write_text(text + "\n")
    assert words in complaint(
        cli("run", "--demo", "--listen", "127.0.0.1:0", "--config", tmp_path / "agent.toml")
    )


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ("once --demo --intervall 5", {}, "--interval"),
        ("once --demo --format xml", {}, "'xml' is not one of"),
        ("once --demo --profile venso", {}, "the nearest valid one is 'vpenso'"),
        ("once --demo --replay x", {}, "--demo and --replay cannot be used together"),
        ("once --demo --cluster a\udcff", {}, "one line of UTF-8 text"),
        ("once --config /nowhere.toml", {}, "cannot read the file"),
        ("once --rest-url 127.0.0.1:1", {}, "must be a URL"),
        ("once --rest-url http://127.0.0.1:1", {}, "set the variable SLURM_JWT"),
        ("run --demo --listen 9464", {}, "listen must be HOST:PORT"),
        ("run --demo --no-listen", {}, "would go nowhere"),
        ("once --demo", {"OTEL_SLURM_INTERVAL": "1m"}, "OTEL_SLURM_INTERVAL"),
        ("once --demo", {"OTEL_SDK_DISABLED": "TRUE"}, "OTEL_SDK_DISABLED"),
    ],
)
def test_a_wrong_flag_or_variable(arguments, env, words):
    assert words in complaint(cli(*arguments.split(), env=env))


@pytest.mark.parametrize("command", ["run", "once", "inventory"])
def test_a_missing_slurm_command(command):
    assert "squeue is not on PATH" in complaint(cli(command, env={"PATH": "/nowhere"}), status=1)


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = complaint(cli("run", "--demo", "--listen", address), status=1)
    assert f"cannot listen on {address}: Address already in use" in line


def test_a_config_saved_on_windows_with_other_letter_case(tmp_path):
    text = (
        'queue = "Partition"\r\nenable = ["USERS"]\r\nprofiles = ["Armada"]\r\n'
        + DESTINATION
        + 'protocol = "GRPC"'
    )
    (tmp_path / "agent.toml").write_text(text, encoding="utf-8-sig", newline="")
    page = once("--demo", "--config", tmp_path / "agent.toml")
    assert page.by("slurm_job_count", "queue", state="running") == {
        "batch": 2,
        "debug": 3,
        "gpu": 1,
        "gpu-preempt": 1,
    }
    assert {"slurm_user_job_count", "armada_queue_size"} <= page.names


def test_a_full_disk():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*PROGRAM, "once", "--demo", "--format", "json"], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (1, b"otel-slurm: [Errno 28] No space left on device\n")
