"""Runs the real program, as a user would."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import requests

from tests.support.daemons import SYSTEM_PATH, Daemon, free_port
from tests.support.page import Page

ROOT = Path(__file__).parents[2]
RECORDINGS = ROOT / "tests/recordings"
PROGRAM = [sys.executable, "-m", "otel_slurm"]


def _environment(env):
    """Nothing of the developer's own: no OTEL_* variable, proxy or SLURM_CONF."""
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **kept, **{k: str(v) for k, v in (env or {}).items()}}


def _as_user(user):
    if user is None:
        return []
    # The capability lets the user read an interpreter or checkout under root's home. Slurm ignores it.
    capability = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *capability]


def cli(*arguments, env=None, user=None):
    command = [*_as_user(user), *PROGRAM, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as state_home:
        Path(state_home).chmod(0o777)
        env = _environment({"XDG_STATE_HOME": state_home} | (env or {}))
        return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=120)


def once(*arguments, env=None, user=None, status=0):
    done = cli("once", "--format", "prometheus", *arguments, env=env, user=user)
    assert done.returncode == status, done.stderr
    page = Page.parse(done.stdout)
    page.log = done.stderr
    return page


def session():
    plain = requests.Session()
    plain.trust_env = False
    return plain


def get(url, **options):
    with session() as plain:
        return plain.get(url, **{"timeout": 30, **options})


class RunningAgent(Daemon):
    """`otel-slurm run`, serving on a free port. `config` is the text of its TOML file."""

    def __init__(self, folder, *arguments, config=None, env=None, user=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config_file = folder / f"agent-{self.port}.toml"
        if config is not None:
            self.config_file.write_text(config)
            arguments = ("--config", self.config_file, *arguments)
        listen = () if "--no-listen" in arguments else ("--listen", f"127.0.0.1:{self.port}")
        command = [*_as_user(user), *PROGRAM, "run", *listen, *arguments]
        self._state_home = tempfile.TemporaryDirectory()  # so that no agent finds another test's state
        Path(self._state_home.name).chmod(0o777)
        env = {"XDG_STATE_HOME": self._state_home.name} | (env or {})
        super().__init__(command, folder / f"agent-{self.port}.log", _environment(env))

    def __exit__(self, *_):
        self.kill()
        self._state_home.cleanup()

    def reload(self, config=None):
        """Sends SIGHUP, and gives the line that the agent logs in answer."""

        def answers():
            return re.findall(".*(?:settings are reloaded|reload failed).*", self.log)

        before = len(answers())
        if config is not None:
            self.config_file.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        return self.wait_until(lambda: answers()[before:], "the reload")[0]

    def page(self, condition=lambda page: True, what="a page", seconds=60):
        """The first page that meets the condition."""

        def scrape():
            try:
                response = get(f"{self.url}/metrics")
            except requests.ConnectionError:
                return None
            page = Page.parse(response.content) if response.ok else None
            return page if page and condition(page) else None

        return self.wait_until(scrape, what, seconds)
