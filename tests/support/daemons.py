"""Starts servers for a test, and ends exactly those."""

import contextlib
import fcntl
import itertools
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Below the range that the kernel gives to outgoing connections, so a port stays free across a restart.
_PORTS = itertools.islice(itertools.cycle(range(20000, 32000)), os.getpid() * 400 % 12000, None)
# Test processes that run side by side each lock one byte of this file for each port, until they end.
_PORT_LOCKS = os.open(f"/tmp/otel-slurm-test-ports-{os.getuid()}", os.O_RDWR | os.O_CREAT, 0o600)


def free_port():
    """A port that nothing listens on, and that no other test process will be given."""
    while True:
        port = next(_PORTS)
        with contextlib.suppress(OSError):
            fcntl.lockf(_PORT_LOCKS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
            return port


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def wait_until(condition, what, seconds=60):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return value


def expire_requests(seconds):
    """Ends this process's HTTP requests as if `seconds` had passed.

    A timeout that is short enough to wait for would also end sound requests on a busy machine.
    """
    for timer in threading.enumerate():
        is_deadline = isinstance(timer, threading.Timer) and timer.function.__name__ == "hang_up"
        if is_deadline and timer.interval <= seconds and not timer.finished.is_set():
            timer.function()


def wait_for_file_clock():
    """Makes sure that a file written next is dated later than any before. That clock has steps of 1-10 ms."""
    coarse_clock, now = 5, time.time_ns()  # CLOCK_REALTIME_COARSE, for which Python has no name
    while time.clock_gettime_ns(coarse_clock) <= now:
        time.sleep(0.001)


def missing_programs(*programs, path=SYSTEM_PATH):
    return [program for program in programs if not shutil.which(program, path=path)]


class Daemon:
    def __init__(self, command, log, env=None, user=None):
        self.command = [str(word) for word in command]
        self.log_file = Path(log)
        self.env = env or {"PATH": SYSTEM_PATH}
        self._as_user = {"user": user, "group": user, "extra_groups": []} if user else {}
        self.process = None
        self.start()

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._as_user,
            )

    def signal(self, number):
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def terminate(self, seconds=30):
        self.process.terminate()
        return self.process.wait(seconds)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait_until(self, condition, what, seconds=60):
        """Fails at once, with the log, if the process ends."""

        def checked():
            value = condition()
            assert value or self.process.poll() is None, f"{self.command[0]} ended:\n{self.log[-3000:]}"
            return value

        try:
            return wait_until(checked, what, seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log[-3000:]}") from None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
