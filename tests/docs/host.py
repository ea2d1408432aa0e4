"""A host on which to run the commands of the docs, with its paths and ports moved to the test's own.

These commands cannot run in a test:

    sudo          The test's user owns the moved paths, so the rest of the command runs without it.
    useradd       It would change this machine. The test's user stands in, and the unit must name the new one.
    systemctl     It needs systemd. The installed unit's ExecStart and ExecReload run as plain processes.
    systemd-run   It needs systemd. Its program runs with the service's variables.
    make test     It would run this test again, so make only prints its commands.
"""

import configparser
import contextlib
import grp
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.agent import ROOT
from tests.support.daemons import SYSTEM_PATH, Daemon, free_port

_CHECKOUT = ("otel_slurm", "examples", "pyproject.toml", "README.md", "Makefile")
_MOVED = (
    "/opt/otel-slurm",
    "/etc/otel-slurm",
    "/etc/systemd/system",
    "/usr/local/bin",
    "/var/lib",
    "/tmp/first-",
)


class Host(contextlib.ExitStack):
    def __init__(self, folder, env, addresses=None):
        """`env` leads to Slurm, and `addresses` has the stand-ins of further addresses."""
        super().__init__()
        self.folder, self.checkout = folder, folder / "checkout"
        self.agent, self.prometheus = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self._moves = {path: f"{folder}{path}" for path in _MOVED} | (addresses or {})
        self._moves |= {"127.0.0.1:9464": self.agent, "127.0.0.1:9090": self.prometheus}
        self._moves["scrape_interval: 30s"] = "scrape_interval: 1s"
        self.env = env | {
            "PATH": f"{folder}/usr/local/bin:{env.get('PATH', SYSTEM_PATH)}",
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "OTEL_SLURM_LISTEN": self.agent,
            "LISTEN": self.agent,  # the Makefile's
            # pip really builds and installs the agent, but takes the libraries from the test's environment.
            "PYTHONPATH": sysconfig.get_path("purelib"),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip's way to turn it off
            "PIP_NO_COMPILE": "0",
        }
        self._users, self._service = [], None
        for path in ("etc/systemd/system", "usr/local/bin", "opt"):
            (folder / path).mkdir(parents=True)
        (folder / "usr/local/bin/python3").symlink_to(Path(sys.executable).resolve())
        self._copy_checkout()

    def moved(self, text):
        return re.sub("|".join(map(re.escape, self._moves)), lambda found: self._moves[found[0]], text)

    def run(self, command):
        """Runs a command that ends by itself, and gives its output."""
        command = self.moved(command).removeprefix("sudo ")
        program, *words = shlex.split(command)
        if program == "useradd":
            self._users.append(words[-1])
            return ""
        if program == "systemctl":
            return self._systemctl(*words)
        if program == "systemd-run":
            return self._shell(command[command.index(f"{self.folder}/opt") :], self._service.env)
        if command == "make test":
            return self._shell("make --dry-run test", self.env)
        for user in self._users:
            command = command.replace(f" -g {user} ", f" -g {grp.getgrgid(os.getgid()).gr_name} ")
        return self._shell(command, self.env)

    def start(self, command, env=None):
        """Starts a command that keeps running."""
        log = self.checkout / f"{free_port()}.log"  # a daemon runs in its log's folder
        return self.enter_context(Daemon(["bash", "-c", f"exec {command}"], log, env or self.env))

    def _shell(self, command, env):
        done = subprocess.run(
            ["bash", "-c", command], env=env, cwd=self.checkout, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _systemctl(self, *words):
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        unit.read_string((self.folder / f"etc/systemd/system/{words[-1]}.service").read_text())
        service = unit["Service"]
        assert service["User"] in self._users
        if words[:-1] == ("enable", "--now"):
            state = self.folder / "var/lib" / service["StateDirectory"]
            state.mkdir(parents=True)
            self._service = self.start(service["ExecStart"], self.env | {"STATE_DIRECTORY": str(state)})
            return ""
        assert words[:-1] == ("reload",)
        return self._shell(service["ExecReload"], self.env | {"MAINPID": str(self._service.process.pid)})

    def _copy_checkout(self):
        self.checkout.mkdir()
        for name in _CHECKOUT:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, self.checkout / name)
        for folder in ("systemd", "prometheus"):
            for path in (self.checkout / "examples" / folder).iterdir():
                path.write_text(self.moved(path.read_text()))
