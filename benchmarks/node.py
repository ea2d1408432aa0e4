"""What the node agent costs: python -m benchmarks.node [cost] [churn] [traffic]

The jobs are files in a tmpfs, and the GPUs the tests' stand-in library. `traffic` needs the Collector.
"""

import argparse
import gzip
import re
import tempfile
import time
from pathlib import Path

from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row
from benchmarks.sink import Sink
from otel_slurm.node.files import read_bytes
from tests.examples.stack import ShippedCollector
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.many_nodes import node_request, push_all, renamed
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.receiver import Receiver

READINGS = 30
JOBS_AT_ONCE = 250
FIRST_JOB = 1_000_000
_JOB_ID = re.compile(rb"job_id.{4}([0-9]{7})", re.DOTALL)  # the attribute, as OTLP encodes it


def build_node(folder: Path, jobs: int, gpus: int) -> tuple[MadeUpTree, dict[str, str]]:
    """The first jobs have a GPU each. Also returns the agent's environment."""
    tree = MadeUpTree(Path(tempfile.mkdtemp(dir=folder)))
    devices = []
    for job in range(jobs):
        variables = {"SLURM_JOB_GPUS": job} if job < gpus else {}
        pid = tree.add_job(FIRST_JOB + job, f"account{job % 4}", **variables)
        if job < gpus:
            devices.append(Gpu(uuid(job), job, percent=50, memory=2**30, processes={pid: 2**30}))
    if not gpus:
        return tree, {}
    tree.write_slurm_conf(f"Name=gpu File=/dev/nvidia[0-{gpus - 1}]")
    driver = StandInDriver(tree.folder)
    driver.report(*devices)
    return tree, driver.env


def floor_seconds(tree: MadeUpTree) -> float:
    """Just reading the files that each reading must read, with as little Python as there can be."""
    paths = [str(path) for path in tree.scope.glob("job_*/*") if path.is_file()]
    began = time.process_time()
    for _ in range(READINGS):
        for path in paths:
            read_bytes(path)
    return (time.process_time() - began) / READINGS


def cost(folder: Path) -> None:
    print_heading("Jobs", "GPUs", "Series", "CPU ms a reading", "Reading the files, ms", "Ratio", "Peak MiB")
    for jobs, gpus in ((8, 0), (8, 8), (256, 8)):
        tree, env = build_node(folder, jobs, gpus)
        with Receiver() as receiver:
            flags = ("--config", tree.config_file, "--interval", 1, "--otlp-endpoint", receiver.url)
            with RunningNodeAgent(folder, *flags, env=env) as agent:
                agent.wait_until(lambda: len(receiver.requests) >= 3, "three readings")
                first, before = len(receiver.requests), cpu_seconds(agent.process.pid)
                agent.wait_until(
                    lambda first=first: len(receiver.requests) >= first + READINGS, "readings", 300
                )
                each = (cpu_seconds(agent.process.pid) - before) / (len(receiver.requests) - first)
                series, floor = len(agent.page().samples), floor_seconds(tree)
                peak = memory_mib(agent.process.pid, "VmHWM")
        print_row([jobs, gpus, series, 1000 * each, 1000 * floor, each / floor, peak])


def churn(folder: Path, total: int) -> None:
    """Every job is replaced as soon as a reading has seen it."""
    print_heading("Jobs that came and went", "MiB")
    tree, _ = build_node(folder, JOBS_AT_ONCE, 8)
    driver = StandInDriver(tree.folder)
    driver.report(*(Gpu(uuid(minor), minor) for minor in range(8)))
    with Receiver() as receiver:
        flags = ("--config", tree.config_file, "--interval", 0.5, "--otlp-endpoint", receiver.url)
        with RunningNodeAgent(folder, *flags, env=driver.env) as agent:
            for done in range(JOBS_AT_ONCE, total + 1, JOBS_AT_ONCE):
                jobs = range(FIRST_JOB + done - JOBS_AT_ONCE, FIRST_JOB + done)
                wait_for_jobs(agent, receiver, jobs)
                for job in jobs:
                    tree.replace_job(job, job + JOBS_AT_ONCE, f"account{job // 50}")
                if done % (total // 10) == 0:
                    print_row([done, memory_mib(agent.process.pid)])


def wait_for_jobs(agent: RunningNodeAgent, receiver: Receiver, jobs: range) -> None:
    unseen = {str(job).encode() for job in jobs}

    def arrived() -> bool:
        while receiver.requests:
            unseen.difference_update(_JOB_ID.findall(receiver.requests.pop().body))
        return not unseen

    agent.wait_until(arrived, f"the jobs from {jobs[0]}")


def traffic(folder: Path, nodes: int) -> None:
    print_heading(
        "Jobs", "GPUs", "Job ids", "Series", "Bytes a push", f"Gateway CPU s for {nodes:,} pushes", "MiB"
    )
    for jobs, gpus, flags in ((8, 8, ()), (8, 8, ("--disable", "node_jobs")), (1, 0, ())):
        tree, env = build_node(folder, jobs, gpus)
        request = node_request(tree, *flags, env=env)
        metrics = request.message.resource_metrics[0].scope_metrics[0].metrics
        series = sum(len(getattr(metric, metric.WhichOneof("data")).data_points) for metric in metrics)
        bodies = [renamed(request, f"node{number:05}") for number in range(nodes)]
        with (
            Sink(folder) as sink,
            ShippedCollector(folder, "node-gateway.yaml", BACKEND_OTLP_ENDPOINT=sink.http_url) as gateway,
        ):
            before = cpu_seconds(gateway.process.pid)
            push_all(gateway.url, bodies)
            sink.wait_until(lambda expected=nodes * series: points_in(sink.log) == expected, "every point")
            spent, peak = cpu_seconds(gateway.process.pid) - before, memory_mib(gateway.process.pid, "VmHWM")
        print_row(
            [jobs, gpus, "no" if flags else "yes", series, len(gzip.compress(request.body)), spent, peak]
        )


def points_in(log: str) -> int:
    return sum(map(int, re.findall(r'"data points": (\d+)', log)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cost", "churn", "traffic"])
    parser.add_argument("--jobs", type=int, default=100_000, help="that come and go")
    parser.add_argument("--nodes", type=int, default=2000, help="that push to the gateway")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        parts = {
            "cost": lambda: cost(folder),
            "churn": lambda: churn(folder, arguments.jobs),
            "traffic": lambda: traffic(folder, arguments.nodes),
        }
        for part in arguments.parts:
            parts[part]()


if __name__ == "__main__":
    main()
