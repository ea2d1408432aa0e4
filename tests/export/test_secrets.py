"""No secret reaches any output, however it was mistyped and whatever a server says."""

import base64

import pytest

from otel_slurm.support.credentials import header_value
from otel_slurm.support.text import redact
from tests.support.agent import RunningAgent, cli
from tests.support.daemons import free_port
from tests.support.receiver import Receiver

SECRET = "hunter2hunter2"
QUIET = ("--demo", "--no-listen", "--log-level", "debug")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize(
    "headers",
    [
        f"Authorization: Bearer {SECRET}",
        f'"Authorization=Bearer {SECRET}"',
        f"a=b,{SECRET}",
        f"Authorization=Bearer {SECRET}%0A%0Dx",
        f"Authorization=é{SECRET}",
    ],
)
def test_a_malformed_header_variable_is_refused_without_being_quoted(headers, protocol):
    env = {
        "OTEL_EXPORTER_OTLP_HEADERS": headers,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    done = cli("run" if protocol == "grpc" else "check", *QUIET, "--otlp-protocol", protocol, env=env)
    assert done.returncode != 0
    assert "OTEL_EXPORTER_OTLP_HEADERS" in done.stdout + done.stderr
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        f'[[destinations]]\nendpoint = "https://me:{SECRET}@127.0.0.1"',
        f'[[destinations]]\nendpoint = "https://127.0.0.1/?key={SECRET}"',
        f'[[destinations]]\nendpoint = "https://127.0.0.1"\ntoken = "{SECRET}"',
        f'[[destinations]]\nendpoint = "https://127.0.0.1"\ntoken_env = "glc_{SECRET}=="',
        f'[[destinations]]\nendpoint = "https://127.0.0.1"\nproxy = "me:{SECRET}@127.0.0.1"',
        f"[grafana_cloud]\ntoken = {SECRET}",
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_without_being_quoted(tmp_path, text):
    (tmp_path / "agent.toml").write_text(text)
    done = cli("run", *QUIET, "--config", tmp_path / "agent.toml")
    assert done.returncode == 2
    assert SECRET not in done.stderr


def test_a_server_that_quotes_the_credentials_back(tmp_path):
    encoded = base64.b64encode(f"me:{SECRET}".encode()).decode()
    with Receiver(usual=lambda request: (401, {}, f"bad {request.headers} {SECRET}".encode())) as receiver:
        config = f'[[destinations]]\nendpoint = "{receiver.url}"\nusername = "me"\npassword_env = "PASSWORD"'
        with RunningAgent(tmp_path, *QUIET, config=config, env={"PASSWORD": SECRET}) as agent:
            agent.wait_until(lambda: "HTTP 401" in agent.log, "the refusal")
        checked = cli("check", *QUIET, "--config", next(tmp_path.glob("*.toml")), env={"PASSWORD": SECRET})
    assert receiver.requests[0].headers["authorization"] == f"Basic {encoded}"
    for output in (agent.log, checked.stdout + checked.stderr):
        assert "[hidden]" in output
        assert SECRET not in output
        assert encoded not in output


def test_a_tenant_is_no_secret_but_a_key_is():
    assert [header_value(*pair, "") for pair in (("X-Scope-OrgID", "north"), ("Api-Key", "k3y-1"))] == [
        "north",
        "k3y-1",
    ]
    assert redact("north k3y-1") == "north [hidden]"
