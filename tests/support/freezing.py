"""Stops an agent, so that what a test does next falls between two of its readings."""

import contextlib
import signal
from pathlib import Path

from tests.support.daemons import wait_until


def freeze(*agents):
    """SIGCONT lets them go on. Their commands get no signal, so this waits until those have answered."""
    for agent in agents:
        agent.signal(signal.SIGSTOP)
    pids = {agent.process.pid for agent in agents}

    def have_stopped():
        return all(state == "T" for pid in pids for state, _ in _states(f"{pid}/task/*"))

    def commands_have_ended():
        return all(state == "Z" for state, parent in _states("[0-9]*") if parent in pids)

    wait_until(have_stopped, "the agents to stop")
    with contextlib.suppress(TimeoutError):  # a command with a long answer waits for the agent to take it
        wait_until(commands_have_ended, "their commands", 10)


def _states(pattern):
    """The state and the parent of each process or thread in /proc."""
    found = []
    for folder in Path("/proc").glob(pattern):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            found.append((state.decode(), int(parent)))
    return found
