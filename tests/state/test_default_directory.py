"""With no flags the agent keeps its state, and each of several agents finds its own again."""

import contextlib
import resource
import socket
import threading

import pytest

from otel_slurm.config import Config, Destination, Server
from otel_slurm.runtime.state import open_state
from otel_slurm.state.default_directory import open_default_state
from tests.support.agent import RunningAgent, cli
from tests.support.receiver import OK, Receiver
from tests.support.stand_in import StandIn

SUBMISSIONS = "slurm_scheduler_submissions_total"


def pushing(endpoint, **settings):
    return Config(server=Server(enabled=False), destinations=[Destination(endpoint=endpoint)], **settings)


def test_a_plain_restart_keeps_the_counters_and_the_unsent_readings(tmp_path):
    slurm = StandIn(tmp_path)
    env = slurm.env | {"HOME": tmp_path, "XDG_STATE_HOME": ""}
    with (
        Receiver(usual=(503, {}, b"")) as receiver,
        RunningAgent(tmp_path, "--interval", 1, "--otlp-endpoint", receiver.url, env=env) as agent,
    ):
        agent.page()
        slurm.behave("diag", f"sed 's/^Jobs submitted: /&9/' {slurm.folder}/diag.txt")
        before = agent.page(lambda page: page.total(SUBMISSIONS)).total(SUBMISSIONS)
        first = agent.wait_until(lambda: receiver.requests, "the first attempt")[0].body
        agent.terminate()
        receiver.usual = OK
        receiver.requests.clear()
        agent.start()
        assert agent.page(lambda page: SUBMISSIONS in page.names).total(SUBMISSIONS) == before
        assert agent.wait_until(lambda: receiver.requests, "a push")[0].body == first
    directory = tmp_path / f".local/state/otel-slurm/{socket.gethostname()}/port-{agent.port}"
    assert f"keeping the state in {directory}/state.sqlite" in agent.log
    assert directory.stat().st_mode & 0o077 == 0
    done = cli("check", "--listen", f"127.0.0.1:{agent.port}", env=env)
    assert f"{directory}/state.sqlite is sound" in done.stdout


@pytest.mark.parametrize(
    "agents",
    [
        [("a", Config(), None), ("a", Config(server=Server(listen="127.0.0.1:9465")), None)],
        [("a", Config(), None), ("a", Config(server=Server(listen="127.0.0.2:9464")), None)],
        [("a", Config(), None), ("b", Config(), None)],
        [("a", pushing("http://127.0.0.1:1"), None), ("a", pushing("http://127.0.0.1:2"), None)],
        [("a", pushing("http://127.0.0.1:1", queue=queue), "same.toml") for queue in ("account", "user")],
    ],
    ids=["ports", "addresses", "hosts", "destinations", "flags"],
)
def test_agents_side_by_side_each_find_their_own_in_any_order(tmp_path, monkeypatch, agents):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("otel_slurm.state.default_directory._STOPPING_SECONDS", 0)

    def start_all(agents):
        with contextlib.ExitStack() as running:
            for host, config, config_file in agents:
                monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
                yield running.enter_context(contextlib.closing(open_default_state(config, config_file))).path

    paths = list(start_all(agents))
    assert len(set(paths)) == 2
    assert list(start_all(agents[::-1])) == paths[::-1]
    assert list(start_all(agents[1:])) == paths[1:]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Config(), Config(server=Server(listen="0.0.0.0:9464"), enable=["users"], interval=30)),
        (pushing("http://127.0.0.1:1"), pushing("http://127.0.0.1:2")),
    ],
)
def test_other_settings_keep_the_directory(tmp_path, monkeypatch, before, after):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with contextlib.closing(open_default_state(before, "agent.toml")) as first:
        pass
    with contextlib.closing(open_default_state(after, "agent.toml")) as second:
        assert second.path == first.path


def test_a_quick_restart_waits_for_the_agent_that_is_stopping(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    stopping = open_default_state(Config(), None)
    threading.Timer(0.3, stopping.close).start()
    with contextlib.closing(open_default_state(Config(), None)) as state:
        assert state.path == stopping.path


def test_in_a_full_home_it_runs_on_without_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # as with a full quota, files stay empty
    try:
        state = open_state(Config(), None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (state.file, [short.reason for short in state.shortfalls]) == (None, ["not_kept"])


def test_where_nothing_is_writable_it_runs_on_flagged(tmp_path):
    env = StandIn(tmp_path).env | {"XDG_STATE_HOME": "/dev/null/state"}
    with RunningAgent(tmp_path, "--interval", 1, env=env) as agent:
        page = agent.page(lambda page: SUBMISSIONS in page.names)
    assert page.total("slurm_agent_source_incomplete", source="state", reason="not_kept") == 1
    assert "a restart sets the counters to 0" in agent.log
    done = cli("check", "--listen", "127.0.0.1:0", env=env)
    assert (done.returncode, "cannot write in /dev/null" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("flags", "config", "variables"),
    [
        (("--state-dir", ""), None, {}),
        ((), 'state_dir = ""', {}),
        ((), None, {"OTEL_SLURM_STATE_DIR": ""}),
        (("--demo",), None, {}),
    ],
)
def test_an_empty_state_dir_or_a_recording_keeps_nothing(tmp_path, flags, config, variables):
    env = StandIn(tmp_path).env | {"XDG_STATE_HOME": tmp_path / "home"} | variables
    with RunningAgent(tmp_path, *flags, config=config, env=env) as agent:
        assert agent.page().total("slurm_agent_source_incomplete", source="state") is None
    assert not (tmp_path / "home").exists()


def test_check_makes_nothing(tmp_path):
    env = StandIn(tmp_path).env | {"XDG_STATE_HOME": tmp_path / "home"}
    assert f"it will be kept in {tmp_path}/home/otel-slurm/" in cli("check", "--no-listen", env=env).stdout
    assert not (tmp_path / "home").exists()
