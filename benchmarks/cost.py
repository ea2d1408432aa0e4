"""Measures the agent on a busy cluster, beside the floor and beside other exporters.

python -m benchmarks.cost [--peer NAME URL COMMAND]...
"""

import argparse
import contextlib
import itertools
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import requests

from benchmarks.catch_up import print_catch_up
from benchmarks.cluster import ACCOUNTS, CHURN, BusyCluster, add_cluster_options, busy_cluster
from benchmarks.growth import print_growth
from benchmarks.long_run import print_long_run
from benchmarks.process import (
    PeakWithCommands,
    cpu_seconds,
    memory_mib,
    print_heading,
    print_row,
    readings,
    wait_for_readings,
)
from benchmarks.sink import Sink
from tests.support.agent import RunningAgent, cli, get
from tests.support.daemons import Daemon
from tests.support.page import Page

_FLOOR_FIELDS = (
    "JobID ArrayTaskID State Partition Account QOS UserID SubmitTime EligibleTime StartTime TimeLimit "
    "NumNodes NodeList tres-alloc Reason"
)
_SQUEUE = ["squeue", "-h", "--all", "--local", "--states=all", "--sort=i"]
_FLOOR = (
    [*_SQUEUE, "-O", _FLOOR_FIELDS.replace(" ", ":0|,") + ":0"],
    ["scontrol", "-a", "-d", "-o", "show", "node"],
)
_READINGS = 5  # the slow sources are read in one of five, as at the default intervals
_MAIN_READINGS = 4 * _READINGS  # means of five differ by a tenth of the floor
_CLUSTERS = 3
_PER_ACCOUNT = (
    "slurm_queue_job_count",
    "slurm_queue_resource_amount",
    "slurm_queue_wait_age_seconds",
    "slurm_queue_share_ratio",
    "slurm_queue_resource_time_seconds_total",
)


class Visit(NamedTuple):
    size: int
    seconds: float


def visit_status_page(agent: RunningAgent) -> Visit:
    began = time.perf_counter()
    response = get(f"{agent.url}/")
    seconds = time.perf_counter() - began
    if "Jobs running" not in response.text:
        raise SystemExit(f"the status page has no reading:\n{response.text}")
    return Visit(len(response.content), seconds)


def print_visits(visits: list[Visit]) -> None:
    milliseconds = [round(1000 * visit.seconds) for visit in visits]
    print_heading("Status page kB", "Median ms", "Longest ms")
    times = [round(statistics.median(milliseconds)), max(milliseconds)]
    print_row([round(max(visit.size for visit in visits) / 1000), *times])


class Bench:
    def __init__(self, cluster: BusyCluster, folder: Path, interval: float, peer_gap: float) -> None:
        self._cluster, self._folder, self._interval, self._peer_gap = cluster, folder, interval, peer_gap

    def _floor(self) -> float:
        """The CPU time of the least that any exporter must ask."""
        env = self._cluster.env | {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        for command in _FLOOR:
            subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def _start_agent(self, *flags: object, clusters: int = 1) -> RunningAgent:
        config = f"interval = {self._interval}\nslow_interval = {self._interval * _READINGS}\n"
        if clusters > 1:
            config += "".join(f'[[clusters]]\nname = "copy{number}"\n' for number in range(clusters))
        return RunningAgent(
            self._folder, "--log-level", "debug", *flags, config=config, env=self._cluster.env
        )

    def agent(
        self, name: str, *flags: object, count: int = _READINGS, visits: list[Visit] | None = None
    ) -> Page:
        """With `visits`, it also asks for the status page after each reading, and adds what it saw."""
        with self._start_agent(*flags) as agent:
            # The first reading builds every series, and the second the counters'.
            wait_for_readings(agent, 2)
            expected = itertools.count(2)

            def next_reading() -> None:
                if readings(agent) > (done := next(expected)):
                    raise SystemExit("the churn and the floor took longer than --interval; raise it")
                wait_for_readings(agent, done + 1)
                if visits is not None:  # so that the page's cost is a part of the reading's
                    visits.append(visit_status_page(agent))

            return self._measure(name, agent, f"{agent.url}/metrics", next_reading, count)

    def several_clusters(self, *flags: object) -> None:
        """The same one under different names. Their readings are not in step, so all are counted."""
        with self._start_agent(*flags, clusters=_CLUSTERS) as agent:
            wait_for_readings(agent, 2 * _CLUSTERS)
            first, cpu, floors = readings(agent), cpu_seconds(agent.process.pid), []
            for turn in range(1, _READINGS + 1):
                self._cluster.churn(CHURN)
                floors.append(self._floor())
                wait_for_readings(agent, first + turn * _CLUSTERS)
            cpu = (cpu_seconds(agent.process.pid) - cpu) / (readings(agent) - first)
            floor, peak = statistics.mean(floors), round(memory_mib(agent.process.pid, "VmHWM"))
            print_heading("Clusters", "CPU s for each", "Floor s", "Times the floor", "Peak MiB", "Series")
            print_row([_CLUSTERS, cpu, floor, cpu / floor, peak, len(agent.page().samples)])

    def peer(self, name: str, url: str, command: str) -> None:
        """It is taken to read Slurm for a scrape, once its cache has expired."""
        with Daemon(shlex.split(command), self._folder / "peer.log", self._cluster.env) as peer:
            peer.wait_until(lambda: _answers(url), name, 300)
            self._measure(name, peer, url, lambda: time.sleep(self._peer_gap), _READINGS)

    def _measure(
        self, name: str, exporter: Daemon, url: str, next_reading: Callable[[], None], count: int
    ) -> Page:
        pid = exporter.process.pid
        cpu, calls = cpu_seconds(pid), Counter[str]()
        scrapes, floors = [], []
        with PeakWithCommands(pid) as with_commands:
            for _ in range(count):
                self._cluster.churn(CHURN)
                floors.append(self._floor())  # between the readings, as a machine's speed drifts
                rpcs = self._cluster.rpc_counts()
                next_reading()
                began = time.perf_counter()
                body = get(url, timeout=600).content
                scrapes.append(time.perf_counter() - began)
                calls += Counter(self._cluster.rpc_counts()) - Counter(rpcs)
        cpu, peak = (cpu_seconds(pid) - cpu) / count, memory_mib(pid, "VmHWM")
        exporter.kill()
        page, floor = Page.parse(body), statistics.mean(floors)
        print_row(
            [
                *(name, cpu, floor, cpu / floor),
                f"{calls.total() / count - 1:.1f}",  # without our own sdiag
                f"{calls['REQUEST_JOB_INFO'] / count:g}",
                *(round(1000 * statistics.median(scrapes)), round(peak)),
                *(round(max(peak, with_commands.mib)), len(page.samples)),
            ]
        )
        return page

    def state(self, *flags: object) -> None:
        """Two agents side by side, as the difference is smaller than that between two runs."""
        with (
            self._start_agent(*flags, "--state-dir", "") as without,
            self._start_agent(*flags) as with_state,
        ):
            agents = {"Without a state directory": without, "With one": with_state}
            for agent in agents.values():
                wait_for_readings(agent, 2)
            began = {agent: (readings(agent), *_own_and_total_cpu(agent)) for agent in agents.values()}
            for turn in range(1, _READINGS + 1):
                self._cluster.churn(CHURN)
                for agent in agents.values():
                    wait_for_readings(agent, began[agent][0] + turn)
            print_heading("", "CPU s of the agent's process", "With Slurm's commands")
            for name, agent in agents.items():
                count, own, total = began[agent]
                count = readings(agent) - count
                own_now, total_now = _own_and_total_cpu(agent)
                print_row([name, f"{(own_now - own) / count:.3f}", f"{(total_now - total) / count:.3f}"])


def _own_and_total_cpu(agent: Daemon) -> tuple[float, float]:
    return cpu_seconds(agent.process.pid, children=False), cpu_seconds(agent.process.pid)


def _answers(url: str) -> bool:
    try:
        return get(url, timeout=600).ok
    except requests.ConnectionError:
        return False


def _print_what_is_kept(page: Page) -> None:
    print_heading("Metric", f"Accounts with their own series, of {len(ACCOUNTS)}")
    for name in (*_PER_ACCOUNT, "slurm_job_count", "slurm_job_pending_age_seconds"):
        print_row([name, len(page.by(name, "queue").keys() & ACCOUNTS)])
    print_heading("Family", "Series", "Folded")
    folded = page.by("slurm_agent_folded_count", "family")
    for family, series in page.by("slurm_agent_series_count", "family").items():
        print_row([family, int(series), int(folded[family])])


def measure(cluster: BusyCluster, folder: Path, options: argparse.Namespace) -> None:
    print(cluster.run("sinfo -V"), dict(Counter(cluster.run("squeue -ah -t all -o %T").split())))
    bench, parts = Bench(cluster, folder, options.interval, options.peer_gap), options.parts
    with Sink(folder) as sink:
        push = ("--otlp-endpoint", sink.http_url)
        if options.peer or {"reading", "variants"}.intersection(parts):
            print_heading(
                *("", "CPU s", "Floor s", "Times the floor", "RPCs", "Job lists", "Scrape ms"),
                *("Peak MiB", "With commands, MiB", "Series"),
            )
        page, visits = None, list[Visit]()
        if "reading" in parts:
            page = bench.agent("otel-slurm", *push, count=options.readings, visits=visits)
        if "variants" in parts:
            grpc = ("--otlp-endpoint", sink.grpc_url, "--otlp-protocol", "grpc")
            bench.agent("with OTLP/gRPC", *grpc)
            bench.agent("with --max-series 8000", *push, "--max-series", 8000)
        for peer in options.peer:
            bench.peer(*peer)
        if page:
            print_visits(visits)
            _print_what_is_kept(page)
        if "clusters" in parts:
            bench.several_clusters(*push)
        if "state" in parts:
            bench.state(*push)
        if "growth" in parts:
            cli("record", folder / "recorded.zip", env=cluster.env).check_returncode()
            print_growth(folder / "recorded.zip", folder)
        if "catch-up" in parts:
            print_catch_up(cluster, folder, *push)
        if options.long_run:
            print_long_run(cluster, folder, options.long_run, *push)


@contextlib.contextmanager
def _chosen_cluster(options: argparse.Namespace) -> Iterator[BusyCluster]:
    if options.cluster:
        yield BusyCluster(options.cluster)
    else:
        with busy_cluster(options.jobs, options.nodes) as cluster:
            yield cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_cluster_options(parser)
    parts = ["reading", "variants", "clusters", "state", "catch-up", "growth"]
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument(
        "--cluster", type=Path, help="the folder of one that benchmarks.cluster keeps running"
    )
    parser.add_argument(
        "--interval", type=float, default=30, help="seconds between readings; 60 is the agent's own"
    )
    parser.add_argument("--readings", type=int, default=_MAIN_READINGS, help="that the first row averages")
    parser.add_argument("--peer", nargs=3, action="append", default=[], metavar=("NAME", "URL", "COMMAND"))
    parser.add_argument(
        "--peer-gap", type=float, default=30, help="seconds between scrapes; above any cache time"
    )
    parser.add_argument("--long-run", type=int, metavar="READINGS", help="at last, watch memory for so long")
    options = parser.parse_args()
    with _chosen_cluster(options) as cluster, tempfile.TemporaryDirectory() as folder:
        measure(cluster, Path(folder), options)


if __name__ == "__main__":
    main()
