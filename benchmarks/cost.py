"""Fills a real cluster, and measures the agent beside the floor and beside other exporters.

python -m benchmarks.cost [--peer NAME URL COMMAND]...
"""

import argparse
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import requests

from benchmarks.cluster import big_cluster
from benchmarks.growth import print_growth
from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row
from benchmarks.sink import Sink
from tests.support.agent import RunningAgent, cli, get
from tests.support.daemons import Daemon
from tests.support.page import Page
from tests.support.slurm import Slurm

_FLOOR_FIELDS = (
    "JobID ArrayTaskID State Partition Account QOS UserID SubmitTime EligibleTime StartTime TimeLimit "
    "NumNodes NodeList tres-alloc Reason"
)
_FLOOR = (
    [
        "squeue",
        "-h",
        "--all",
        "--local",
        "--states=all",
        "--sort=i",
        "-O",
        _FLOOR_FIELDS.replace(" ", ":0|,") + ":0",
    ],
    ["scontrol", "-a", "-d", "-o", "show", "node"],
)
_READINGS = 5  # the slow sources are read in one of five, as at the default intervals


class Bench:
    def __init__(self, slurm: Slurm, folder: Path, interval: float, peer_gap: float) -> None:
        self._slurm, self._folder, self._interval, self._peer_gap = slurm, folder, interval, peer_gap

    def _floor(self) -> float:
        """The CPU time of the least that any exporter must ask."""
        env = self._slurm.env | {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        for command in _FLOOR:
            subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def agent(self, name: str, *flags: object) -> None:
        config = f"interval = {self._interval}\nslow_interval = {self._interval * _READINGS}"
        with RunningAgent(
            self._folder, "--log-level", "debug", *flags, config=config, env=self._slurm.env
        ) as agent:

            def next_reading() -> None:
                done = agent.log.count(" series\n")
                agent.wait_until(
                    lambda: agent.log.count(" series\n") > done, "a reading", 300 + self._interval
                )
                time.sleep(1)  # its push

            next_reading()  # the first builds every series
            self._measure(name, agent, f"{agent.url}/metrics", next_reading)

    def peer(self, name: str, url: str, command: str) -> None:
        """It is taken to read Slurm for a scrape, once its cache has expired."""
        with Daemon(shlex.split(command), self._folder / "peer.log", self._slurm.env) as peer:
            peer.wait_until(lambda: _answers(url), name, 300)
            self._measure(name, peer, url, lambda: time.sleep(self._peer_gap))

    def _measure(self, name: str, exporter: Daemon, url: str, next_reading: Callable[[], None]) -> None:
        pid = exporter.process.pid
        cpu, calls = cpu_seconds(pid), Counter[str]()
        scrapes, floors = [], []
        for _ in range(_READINGS):
            rpcs = self._slurm.rpc_counts()
            next_reading()
            began = time.perf_counter()
            body = get(url, timeout=600).content
            scrapes.append(time.perf_counter() - began)
            calls += Counter(self._slurm.rpc_counts()) - Counter(rpcs)
            floors.append(self._floor())  # between the readings, as a machine's speed drifts
        cpu, peak = (cpu_seconds(pid) - cpu) / _READINGS, memory_mib(pid, "VmHWM")
        exporter.kill()
        page, floor = Page.parse(body), statistics.mean(floors)
        pending = page.total("slurm_job_count", state="pending")
        print_row(
            [
                *(name, cpu, floor, f"{cpu / floor:.1f}"),
                f"{calls.total() / _READINGS - 1:.1f}",  # without our own sdiag
                f"{calls['REQUEST_JOB_INFO'] / _READINGS:g}",
                *(round(1000 * statistics.median(scrapes)), round(peak), len(page.samples)),
                "" if pending is None else int(pending),
            ]
        )


def _answers(url: str) -> bool:
    try:
        return get(url, timeout=600).ok
    except requests.ConnectionError:
        return False


def measure(slurm: Slurm, folder: Path, options: argparse.Namespace) -> None:
    print(slurm.run("sinfo -V"))
    bench = Bench(slurm, folder, options.interval, options.peer_gap)
    print_heading(
        "",
        "CPU s",
        "Floor s",
        "Times the floor",
        "RPCs",
        "Job lists",
        "Scrape ms",
        "Peak MiB",
        "Series",
        "Pending",
    )
    bench.agent("otel-slurm")
    with Sink(folder) as sink:
        bench.agent("with OTLP/HTTP", "--otlp-endpoint", sink.http_url)
        bench.agent("with OTLP/gRPC", "--otlp-endpoint", sink.grpc_url, "--otlp-protocol", "grpc")
    bench.agent("with --max-series 3000", "--max-series", 3000)
    for peer in options.peer:
        bench.peer(*peer)
    cli("record", folder / "recorded.zip", env=slurm.env).check_returncode()
    print_growth(folder / "recorded.zip", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument(
        "--interval", type=float, default=10, help="seconds between readings; 60 is the agent's own"
    )
    parser.add_argument("--peer", nargs=3, action="append", default=[], metavar=("NAME", "URL", "COMMAND"))
    parser.add_argument(
        "--peer-gap", type=float, default=30, help="seconds between scrapes; above any cache time"
    )
    options = parser.parse_args()
    with big_cluster(options.jobs, options.nodes) as slurm, tempfile.TemporaryDirectory() as folder:
        measure(slurm, Path(folder), options)


if __name__ == "__main__":
    main()
