"""The agent's memory over many readings of the busy cluster, while its jobs end and start."""

import contextlib
import os
import shutil
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cluster import CHURN, BusyCluster
from benchmarks.process import held, memory_mib, print_heading, print_row, readings
from tests.support.agent import RunningAgent

_CONFIG = "interval = 1\nslow_interval = 15\n"  # one reading follows the other, and takes seconds
_READINGS_PER_ROW = 100
_LONGEST_HEAD_START = 3.5  # seconds; about one reading
_STATES = ("running", "pending")  # to show that the cluster stays as busy
# Saves a third of the time: Slurm makes the next job list while the agent works on this one. Only the
# random letters that end each row differ from one command to the next.
_SQUEUE_AHEAD = """#!/bin/sh
cd "$(dirname "$0")"
exec 9>lock
flock 9
row_end=$(echo "$@" | tail -c 9)
mv next ready 2>/dev/null || {squeue} "$@" >ready || exit
({squeue} "$@" >unfinished && mv unfinished next) >/dev/null 2>&1 &
exec sed "s/$(tail -c 9 ready)\\$/$row_end/" ready
"""


def print_long_run(cluster: BusyCluster, folder: Path, count: int, *flags: object) -> None:
    cluster.purge_finished_jobs()  # or the job list itself would grow
    flags = (*flags, "--log-level", "debug")
    env = cluster.env | {"PATH": f"{_squeue_ahead(cluster)}{os.pathsep}{cluster.env['PATH']}"}
    print_heading(
        *("After reading", "Minutes", "Jobs that ended", "Running", "Pending"),
        *("Median MiB", "Peak MiB", "Series", "File descriptors"),
    )
    with RunningAgent(folder, *flags, config=_CONFIG, env=env) as agent:
        pid, began, churned = agent.process.pid, time.monotonic(), -1
        for row_end in range(_READINGS_PER_ROW, count + 1, _READINGS_PER_ROW):
            memory, descriptors = [], []
            while (done := readings(agent)) < row_end:
                with _paused_if_slow(agent):
                    cluster.churn(CHURN * (done - churned))  # also for readings that the last churn outlasted
                churned = done
                agent.wait_until(lambda done=done: readings(agent) > done, "a reading", 600)
                memory.append(memory_mib(pid))
                descriptors.append(held(pid)[1])
            page = agent.page()
            print_row(
                [
                    *(readings(agent), round((time.monotonic() - began) / 60)),
                    int(page.total("slurm_job_endings_total") or 0),
                    *(int(page.total("slurm_cluster_job_count", state=state) or 0) for state in _STATES),
                    *(f"{statistics.median(memory):.1f}", f"{memory_mib(pid, 'VmHWM'):.1f}"),
                    *(len(page.samples), min(descriptors)),
                ]
            )


@contextlib.contextmanager
def _paused_if_slow(agent: RunningAgent) -> Iterator[None]:
    """The agent waits for a slow churn. Else the next must make up for more readings, and is slower still."""
    timer = threading.Timer(_LONGEST_HEAD_START, agent.signal, [signal.SIGSTOP])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        agent.signal(signal.SIGCONT)


def _squeue_ahead(cluster: BusyCluster) -> Path:
    """A folder for PATH."""
    script = Path(tempfile.mkdtemp(dir=cluster.folder)) / "squeue"
    script.write_text(_SQUEUE_AHEAD.format(squeue=shutil.which("squeue", path=cluster.env["PATH"])))
    script.chmod(0o755)
    return script.parent
