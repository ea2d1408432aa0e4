"""The docs' `check` command sees what the service has."""

import re
import shlex

from tests.examples.test_deployment import setting
from tests.support.agent import ROOT, RunningAgent, cli
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn


def documented():
    """The properties that the command gives to systemd-run, and the program with its arguments."""
    text = (ROOT / "docs/start.md").read_text().replace("\\\n", "")
    words = shlex.split(re.search(r"^sudo systemd-run .*", text, re.MULTILINE)[0])
    properties = dict(words[at + 1].split("=", 1) for at, word in enumerate(words) if word == "-p")
    return properties, words[words.index(shlex.split(setting("ExecStart"))[0]) :]


def test_the_command_has_the_units_user_variables_state_and_settings():
    properties, command = documented()
    names = (
        "User",
        "Environment",
        "EnvironmentFile",
        "LoadCredential",
        "StateDirectory",
        "StateDirectoryMode",
    )
    assert properties == {name: setting(name) for name in names if setting(name)}
    assert command == ["check" if word == "run" else word for word in shlex.split(setting("ExecStart"))]


def test_it_reports_the_services_state_and_destination(tmp_path):
    """systemd is not running here, so the test sets the variables that the properties stand for."""
    properties, (_, *arguments) = documented()
    source, installed = re.search(
        r"install .* (examples/\S+) (/etc/\S+)", (ROOT / "docs/start.md").read_text()
    ).groups()
    state = tmp_path / "var/lib" / properties["StateDirectory"]
    config = (ROOT / source).read_text().replace("/var/lib", f"{tmp_path}/var/lib")
    slurm = StandIn(tmp_path)
    with Receiver() as receiver:
        env = slurm.env | {"STATE_DIRECTORY": state, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        with RunningAgent(tmp_path, config=config, env=env) as service:
            service.page()
            arguments = [service.config_file if word == installed else word for word in arguments]
            as_documented = cli(*arguments, "--listen", "127.0.0.1:0", env=env)
            outside_systemd = cli(*arguments, "--listen", "127.0.0.1:0", env=slurm.env)
    assert as_documented.returncode == 0, as_documented.stdout
    assert f"{receiver.url} accepted a test export" in as_documented.stdout
    for done in (as_documented, outside_systemd):
        assert str(state) in done.stdout.partition("\nState\n")[2]
