"""What a process has used, from /proc."""

import os
from collections.abc import Iterable
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """With the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, kind: str = "VmRSS") -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[kind].split()[0]) / 1024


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
