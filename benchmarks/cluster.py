"""A real, busy cluster: the tests' workload, and many more nodes and jobs that differ from each other.

python -m benchmarks.cluster

keeps one running until it is interrupted, for the --cluster option of benchmarks.cost.
"""

import argparse
import contextlib
import pwd
import random
import re
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support.daemons import wait_until
from tests.support.slurm import PATH, USERS, Slurm, release
from tests.support.workload import standard_site, submit_workload


class Pool(NamedTuple):
    name: str
    cpus: int  # of each node
    memory_mib: int
    gres: str = ""


CHURN = 200  # jobs that end, and jobs that start, between two readings
ACCOUNTS = [f"project{number:03}" for number in range(200)]
_POOLS = [
    *(Pool(f"c{n}", cpus, cpus * 4000) for n, cpus in enumerate((64, 64, 96, 96, 128, 128, 128, 192))),
    Pool("a100", 64, 512_000, "gpu:a100:8"),
    Pool("h100", 128, 1_024_000, "gpu:h100:8"),
]
_WHILE_FILLING = "defer_batch,sched_min_interval=5000000,bf_interval=60"
# Without `defer`, the controller would walk through all jobs for each one that is submitted.
# With the default `max_sched_time`, it would start fewer jobs than a long run ends.
_WHILE_CHURNING = (
    "defer,sched_min_interval=3000000,default_queue_depth=20000,max_sched_time=20,bf_interval=300"
)
_SUBMITTERS = 4
_CHURNS_PER_LIST = 40  # as asking squeue takes longer than the churn


class BusyCluster:
    """A cluster that is running in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.env = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}
        self.folder = folder
        self._chance = random.Random()
        self._next_to_end: list[list[str]] = []  # each job's id and pool

    run = Slurm.run
    rpc_counts = Slurm.rpc_counts

    def sql(self, statement: str) -> None:
        self.run(
            [
                "mariadb",
                "--no-defaults",
                f"--socket={self.folder}/db.socket",
                "slurm_acct_db",
                "-e",
                statement,
            ]
        )

    def fill(self, jobs: int) -> None:
        """Two in five are to run at once. The GPU pools refuse some of those, which then have failed."""
        chance = random.Random(1)
        for lines in (_to_run(chance, jobs * 2 // 5), _to_wait(chance, jobs * 3 // 5)):
            listed = list(lines)
            with ThreadPoolExecutor(_SUBMITTERS) as pool:
                list(pool.map(self._send, (listed[first::_SUBMITTERS] for first in range(_SUBMITTERS))))

    def churn(self, jobs: int) -> None:
        """Ends this many, one in five badly, and submits as many to the same pools.

        The scheduler starts them, or in a full pool those that waited longest. So the queue keeps its size.
        """
        if len(self._next_to_end) < jobs:
            listed = self.run(["squeue", "-ah", "-t", "running", "-n", "busy", "-o", "%A %P"])
            self._chance.seed(listed)
            running = [line.split() for line in listed.splitlines()]
            self._next_to_end = self._chance.sample(running, min(len(running), _CHURNS_PER_LIST * jobs))
        ending, self._next_to_end = self._next_to_end[:jobs], self._next_to_end[jobs:]
        self._send(f"end {job} {self._chance.choice((0, 0, 0, 0, 1))}" for job, _ in ending)
        self._send(_to_replace(self._chance, Counter(pool for _, pool in ending)))

    def purge_finished_jobs(self) -> None:
        """From now on they leave the job list after about five of the quickest readings, as by default."""
        conf = self.folder / "slurm.conf"
        conf.write_text(re.sub(r"MinJobAge=\d+", "MinJobAge=20", conf.read_text()))
        self.run("scontrol reconfigure")
        wait_until(lambda: not self.run("squeue -ah -t completed -o %A"), "the purge", 600)

    def _send(self, lines: Iterable[str]) -> None:
        subprocess.run(self.folder / "submit", input="\n".join(lines), text=True, env=self.env, check=True)


@contextlib.contextmanager
def busy_cluster(jobs: int, nodes: int) -> Iterator[BusyCluster]:
    if release() < (25, 11):
        raise SystemExit("the busy cluster needs Slurm 25.11 or later; set OTEL_SLURM_TEST_PREFIX")
    site = standard_site()
    site.accounts[",".join(ACCOUNTS)] = ""
    site.settings |= {"MessageTimeout": 100, "SlurmctldDebug": "error"}
    for pool in _POOLS:
        names = f"{pool.name}-[0001-{nodes // len(_POOLS):04}]"
        site.extra_lines.append(
            f"NodeName={names} State=EXTERNAL Sockets=2 CoresPerSocket={pool.cpus // 2} "
            f"RealMemory={pool.memory_mib} {'Gres=' + pool.gres if pool.gres else ''}"
        )
        site.partitions.append(f"{pool.name} Nodes={names} MaxTime=7-00:00:00")
    with Slurm(site, parent="/dev/shm") as slurm:  # the controller writes two files for each job
        _compile_submitter(slurm.folder / "submit")
        submit_workload(slurm)
        slurm.restart_controller(SchedulerParameters=_WHILE_FILLING)
        cluster = BusyCluster(slurm.folder)
        try:
            cluster.fill(jobs)
            site.settings["SchedulerParameters"] = _WHILE_CHURNING
            slurm.reconfigure()
            yield cluster
        finally:
            slurm.daemons["slurmctld"].kill()  # or each running job would be cancelled first


def _compile_submitter(program: Path) -> None:
    prefix = Path(str(shutil.which("sbatch", path=PATH))).parents[1]
    libraries = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lslurm"]
    subprocess.run(["cc", "-O", Path(__file__).with_name("submit.c"), "-o", program, *libraries], check=True)


class _Batch(NamedTuple):
    """Alike jobs, submitted together. The fields are those of a line for submit.c."""

    jobs: int
    uid: int
    gid: int
    account: str
    partition: str
    qos: str
    nodes: int
    cpus: int
    memory_mib: int
    minutes: int
    gres: str
    array: str = "-"

    def line(self, verb: str) -> str:
        return " ".join(map(str, (verb, *self)))


def _batches(chance: random.Random, jobs: int) -> Iterator[_Batch]:
    """Most people submit a job or two, and a few submit dozens. A few accounts have most jobs."""
    while jobs:
        count = min(jobs, chance.randint(1, 40 if chance.random() < 0.1 else 3))
        jobs -= count
        user = pwd.getpwnam(chance.choice(USERS))
        account = int(len(ACCOUNTS) * chance.random() ** 2)
        pool = _POOLS[(account + chance.randrange(3)) % len(_POOLS)]  # an account keeps to three pools
        cpus = chance.choice((1, 1, 2, 4, 8, 8, 16, 32, 64))
        yield _Batch(
            jobs=count,
            uid=user.pw_uid,
            gid=user.pw_gid,
            account=ACCOUNTS[account],
            partition=pool.name,
            qos=chance.choice(("normal", "normal", "normal", "high", "low")),
            nodes=chance.choice((2, 2, 4, 8)) if chance.random() < 0.08 else 1,
            cpus=cpus,
            memory_mib=1000 * cpus * chance.randint(1, 4),
            minutes=60 * chance.randint(6, 48),
            gres=f"gres/gpu:{chance.choice((1, 1, 1, 2, 4, 8))}" if pool.gres else "-",
        )


def _to_run(chance: random.Random, jobs: int) -> Iterator[str]:
    return (batch.line("run") for batch in _batches(chance, jobs))


def _to_replace(chance: random.Random, jobs_by_pool: Counter[str]) -> Iterator[str]:
    while wanted := jobs_by_pool.total():
        for batch in _batches(chance, max(wanted, CHURN)):
            if jobs := min(batch.jobs, jobs_by_pool[batch.partition]):
                jobs_by_pool[batch.partition] -= jobs
                yield batch._replace(jobs=jobs).line("wait")


def _to_wait(chance: random.Random, jobs: int) -> Iterator[str]:
    for batch in _batches(chance, jobs):
        if batch.gres != "-":
            yield batch.line("wait")  # the GPU pools are full
            continue
        if batch.jobs == 1 and chance.random() < 0.03:
            # An external job cannot be an array, so this waits for the nodes that have a slurmd.
            array = chance.choice(("0-9", "1-100", "0-499%20"))
            batch = batch._replace(array=array, partition="batch", nodes=1, cpus=1, memory_mib=2000)
        yield batch.line("hold" if chance.random() < 0.3 else "defer")


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_cluster_options(parser)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), busy_cluster(options.jobs, options.nodes) as cluster:
        print(f"--cluster {cluster.folder}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
