"""What a process has used, from /proc, and how far an agent has come."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from tests.support.daemons import Daemon


def readings(agent: Daemon) -> int:
    """How many it has finished. Its log level must be debug."""
    return agent.log.count(" series\n")


def wait_for_readings(agent: Daemon, count: int) -> None:
    agent.wait_until(lambda: readings(agent) >= count, "a reading", 600)
    time.sleep(1)  # its push


def cpu_seconds(pid: int, children: bool = True) -> float:
    """With the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if children else 13])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, kind: str = "VmRSS") -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[kind].split()[0]) / 1024


class PeakWithCommands:
    """Samples the memory of a process and its commands together, as a container's limit counts it."""

    def __init__(self, pid: int) -> None:
        self.mib = 0.0
        self._pid = pid
        self._ended = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self) -> "PeakWithCommands":
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._sampler.join()

    def _sample(self) -> None:
        while not self._ended.wait(0.02):
            with contextlib.suppress(OSError, KeyError):  # a thread or a command has ended meanwhile
                # The commands share their libraries, so only the memory that is their own is added.
                commands = sum(memory_mib(child, "RssAnon") for child in _commands_of(self._pid))
                self.mib = max(self.mib, memory_mib(self._pid) + commands)


def _commands_of(pid: int) -> list[int]:
    """The children that run another program. Until its exec, a child shows its parent's memory."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    program = os.path.realpath(f"/proc/{pid}/exe")
    return [child for child in children if os.path.realpath(f"/proc/{child}/exe") != program]


def held(pid: int) -> tuple[int, int, int]:
    """Threads, file descriptors and child processes."""
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    parents = (_parent(status) for status in Path("/proc").glob("[0-9]*/stat"))
    return (
        len(threads),
        len(list(Path(f"/proc/{pid}/fd").iterdir())),
        sum(parent == pid for parent in parents),
    )


def _parent(stat: Path) -> int | None:
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None  # it has ended


def print_row(cells: Iterable[object]) -> None:
    print(
        "| "
        + " | ".join(
            f"{c:,.2f}" if isinstance(c, float) else f"{c:,}" if isinstance(c, int) else str(c) for c in cells
        )
        + " |",
        flush=True,
    )


def print_heading(*columns: str) -> None:
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)
