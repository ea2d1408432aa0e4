"""The agent's memory over many readings of the busy cluster, while its jobs end and start."""

import statistics
from pathlib import Path

from benchmarks.cluster import CHURN, BusyCluster
from benchmarks.process import held, memory_mib, print_heading, print_row, readings
from tests.support.agent import RunningAgent

_INTERVAL = 3  # about as fast as the cluster can be read
_READINGS_PER_ROW = 100


def print_long_run(cluster: BusyCluster, folder: Path, count: int, *flags: object) -> None:
    cluster.purge_finished_jobs()  # or the job list itself would grow
    config = f"interval = {_INTERVAL}\nslow_interval = {5 * _INTERVAL}\n"
    flags = (*flags, "--log-level", "debug", "--state-dir", folder / "long-run")
    print_heading("After reading", "Jobs that ended", "Median MiB", "Peak MiB", "Series", "File descriptors")
    with RunningAgent(folder, *flags, config=config, env=cluster.env) as agent:
        pid = agent.process.pid
        for row_end in range(_READINGS_PER_ROW, count + 1, _READINGS_PER_ROW):
            memory = []
            while (done := readings(agent)) < row_end:
                cluster.churn(CHURN)
                agent.wait_until(lambda done=done: readings(agent) > done, "a reading", 600)
                memory.append(memory_mib(pid))
            page = agent.page()
            ended = int(page.total("slurm_job_endings_total") or 0)
            usual, peak = statistics.median(memory), memory_mib(pid, "VmHWM")
            print_row([readings(agent), ended, round(usual), round(peak), len(page.samples), held(pid)[1]])
