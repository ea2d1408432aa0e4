"""What the node agent costs: python -m benchmarks.node [cost] [churn] [traffic]

The jobs are files in a tmpfs, and the GPUs the tests' stand-in library. `traffic` needs the Collector.
"""

import argparse
import gzip
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row
from benchmarks.sink import Sink
from tests.examples.stack import ShippedCollector
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.many_nodes import node_request, push_all, renamed
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.receiver import Receiver

NODES = ((8, 0), (8, 8), (256, 8))  # jobs and GPUs
JOBS_AT_ONCE = 250
FIRST_JOB = 1_000_000
_JOB_ID = re.compile(rb"job_id.{4}([0-9]{7})", re.DOTALL)  # the attribute, as OTLP encodes it


def build_node(folder: Path, jobs: int, gpus: int) -> tuple[MadeUpTree, dict[str, str]]:
    """The first jobs have a GPU each. Also returns the agent's environment."""
    tree = MadeUpTree(Path(tempfile.mkdtemp(dir=folder)))
    (tree.scope / "memory.events").write_text("oom_kill 0\n")
    devices = []
    for job in range(jobs):
        variables = {"SLURM_JOB_GPUS": job} if job < gpus else {}
        pid = tree.add_job(FIRST_JOB + job, f"account{job % 4}", **variables)
        if job < gpus:
            devices.append(Gpu(uuid(job), job, percent=50, memory=2**30, processes={pid: 2**30}))
    if not gpus:
        return tree, {}
    tree.write_slurm_conf(f"Name=gpu File=/dev/nvidia[0-{gpus - 1}]", gres=f"gpu:{gpus}")
    driver = StandInDriver(tree.folder)
    driver.report(*devices)
    return tree, driver.env


def cost(folder: Path, minutes: int) -> None:
    """At the default interval, with the samples in between. The nodes run side by side."""
    print_heading("Jobs", "GPUs", "Series", "CPU s a minute", "Peak MiB", "And NVML's process, MiB")
    with ThreadPoolExecutor(len(NODES)) as pool:
        for row in pool.map(lambda node: cost_of_node(folder, *node, minutes), NODES):
            print_row(row)


def cost_of_node(folder: Path, jobs: int, gpus: int, minutes: int) -> list[float]:
    tree, env = build_node(folder, jobs, gpus)
    with Receiver() as receiver:
        flags = ("--config", tree.config_file, "--otlp-endpoint", receiver.url)
        with RunningNodeAgent(folder, *flags, env=env) as agent:
            pid = agent.process.pid
            agent.wait_until(lambda: receiver.requests, "the first push", 300)
            time.sleep(5)
            before = sum(map(cpu_seconds, [pid, *children(pid)]))
            time.sleep(60 * minutes)
            spent = sum(map(cpu_seconds, [pid, *children(pid)])) - before
            # It shares the interpreter with the agent, so only the memory that is its own is added.
            of_nvml = sum(memory_mib(child, "RssAnon") for child in children(pid))
            return [jobs, gpus, len(agent.page().samples), spent / minutes, memory_mib(pid, "VmHWM"), of_nvml]


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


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
    parser.add_argument("--minutes", type=int, default=5, help="for which the cost is measured")
    parser.add_argument("--jobs", type=int, default=100_000, help="that come and go")
    parser.add_argument("--nodes", type=int, default=2000, help="that push to the gateway")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        parts = {
            "cost": lambda: cost(folder, arguments.minutes),
            "churn": lambda: churn(folder, arguments.jobs),
            "traffic": lambda: traffic(folder, arguments.nodes),
        }
        for part in arguments.parts:
            parts[part]()


if __name__ == "__main__":
    main()
