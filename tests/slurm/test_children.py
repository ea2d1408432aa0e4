"""What the agent's child processes inherit, and what they take."""

import contextlib
import re
from pathlib import Path

import pytest

from otel_slurm.config import Cluster, Config, Server
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.connect import connect
from tests.support.agent import PROGRAM, RunningAgent, get
from tests.support.daemons import Daemon, free_port, is_listening, wait_until
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn

CONFIG = """
[[clusters]]
name = "commands"
[[clusters]]
name = "variable"
rest = {{url = "{url}", token_env = "OF_CLUSTER"}}
[[clusters]]
name = "renewed"
rest = {{url = "{url}", token_command = ["sh", "-c", "cd {folder}; env > new; mv new token.env"]}}
[server]
token_env = "OF_SERVER"
[[destinations]]
name = "one"
endpoint = "{url}"
username = "me"
password_env = "OF_PASSWORD"
headers_env = "OF_HEADERS"
[[destinations]]
name = "two"
endpoint = "{url}"
token_env = "OF_TOKEN"
"""


@pytest.mark.parametrize("exporters", ["", "prometheus"])  # the second drops the file's destinations
def test_no_child_inherits_a_secret(tmp_path, exporters):
    slurm = StandIn(tmp_path)
    slurm.behave("diag", f"env > {tmp_path}/next; mv {tmp_path}/next {tmp_path}/sdiag.env")
    names = ("OF_CLUSTER", "OF_SERVER", "OF_PASSWORD", "OF_HEADERS", "OF_TOKEN", "OTEL_SLURM_OTHER")
    env = (
        slurm.env | dict.fromkeys(names, "key=hunter2") | {"OTEL_METRICS_EXPORTER": exporters, "KEPT": "yes"}
    )
    seen = [tmp_path / "sdiag.env", tmp_path / "token.env"]
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, config=CONFIG.format(url=receiver.url, folder=tmp_path), env=env) as agent,
    ):
        agent.wait_until(lambda: all(file.exists() for file in seen), "both commands")
    for file in seen:
        assert "KEPT=yes" in file.read_text()
        assert "hunter2" not in file.read_text()


def test_nor_when_the_settings_come_from_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN_IN_CODE", "hunter2")
    slurm = StandIn(tmp_path)
    slurm.behave("diag", f"env > {tmp_path}/sdiag.env; cat {slurm.folder}/diag.txt")
    cluster = Cluster(bin_dir=str(slurm.folder), slurm_conf=str(slurm.env["SLURM_CONF"]))
    backend, _ = connect(Config(clusters=[cluster], server=Server(token_env="GIVEN_IN_CODE")), cluster, False)
    backend.read("diag", PollContext(60))
    assert "hunter2" not in (tmp_path / "sdiag.env").read_text()


@pytest.mark.parametrize(("clusters", "limit"), [(40, 1024), (6, 100)])
def test_slow_commands_of_many_clusters_fit_the_limit_on_open_files(tmp_path, clusters, limit):
    slurm = StandIn(tmp_path)
    for script in slurm.folder.glob("*.sh"):
        slurm.behave(script.stem, f"sleep 2\n{script.read_text()}")
    tables = "".join(f'[[clusters]]\nname = "c{number}"\n' for number in range(clusters))
    settings = "timeout = 120\ninterval = 600\nslow_interval = 600\nserver.client_timeout = 120\n"
    (tmp_path / "agent.toml").write_text(settings + tables)
    port = free_port()
    command = ["prlimit", f"--nofile={limit}", *PROGRAM, "run", "--config", "agent.toml"]
    env = {name: str(value) for name, value in slurm.env.items()} | {"XDG_STATE_HOME": str(tmp_path)}

    def sources_up():
        page = get(f"http://127.0.0.1:{port}/metrics", timeout=120).text if is_listening(port) else ""
        found = re.findall(r'^slurm_agent_source_up\{.*source="(\w+)".*\} (\S+)', page, re.MULTILINE)
        return found if sum(source == "jobs" for source, _ in found) == clusters else None

    with Daemon([*command, "--listen", f"127.0.0.1:{port}"], tmp_path / "agent.log", env) as agent:
        found = agent.wait_until(sources_up, "every cluster", 180)
        assert {value for _, value in found} == {"1.0"}, agent.log
        assert agent.terminate() == 0


def test_sigterm_ends_the_commands_of_every_cluster(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("diag", f"touch {tmp_path}/$$.pid; exec sleep 120")
    config = "timeout = 120\n" + "".join(f'[[clusters]]\nname = "c{number}"\n' for number in range(5))
    with RunningAgent(tmp_path, config=config, env=slurm.env) as agent:
        agent.wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 5, "the commands")
        assert agent.terminate() == 0

    def is_running(pid):
        with contextlib.suppress(OSError):
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())

    wait_until(lambda: not any(is_running(file.stem) for file in tmp_path.glob("*.pid")), "their end")
