"""A real cluster with the tests' workload, and as many more nodes and pending jobs as asked."""

import contextlib
import pwd
import random
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.daemons import free_port
from tests.support.slurm import PATH, USERS, Slurm, release
from tests.support.workload import standard_site, submit_workload

_ACCOUNTS = [f"project{number:03}" for number in range(200)]
_SUBMITTERS = 4


@contextlib.contextmanager
def big_cluster(jobs: int, nodes: int) -> Iterator[Slurm]:
    site = standard_site()
    site.accounts[",".join(_ACCOUNTS)] = ""
    site.settings |= {"MessageTimeout": 60, "SlurmctldDebug": "error"}
    port = free_port()
    for first in range(0, nodes, 250):  # they are down, and have no slurmd
        size = min(250, nodes - first)
        site.extra_lines.append(
            f"NodeName=more[{first:05}-{first + size - 1:05}] NodeAddr=127.1.{first // 250}.[1-{size}] "
            f"Port={port} CPUs=64 RealMemory=262144 State=DOWN"
        )
    site.partitions.append(f"wide Nodes=more[00000-{nodes - 1:05}]")
    with Slurm(site, parent="/dev/shm") as slurm:  # the controller writes two files for each job
        submit_workload(slurm)
        slurm.restart_controller(SchedulerParameters="defer,sched_min_interval=5000000,bf_interval=60")
        _submit(slurm, jobs)
        yield slurm


def _submit(slurm: Slurm, jobs: int) -> None:
    prefix = Path(str(shutil.which("sbatch", path=PATH))).parents[1]
    program, source = slurm.folder / "submit", Path(__file__).with_name("submit.c")
    libraries = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lslurm"]
    subprocess.run(["cc", "-O", source, "-o", program, *libraries], check=True)
    lines = list(_batches(jobs))

    def submit(first: int) -> None:
        subprocess.run(
            program, input="".join(lines[first::_SUBMITTERS]), text=True, env=slurm.env, check=True
        )

    with ThreadPoolExecutor(_SUBMITTERS) as pool:
        list(pool.map(submit, range(_SUBMITTERS)))


def _batches(jobs: int) -> Iterator[str]:
    """Runs of up to 40 alike jobs, as people submit them. A few accounts have most."""
    chance = random.Random(1)
    gpu = "gres/gpu" if release() >= (23, 11) else "gres:gpu"
    while jobs:
        count = min(jobs, chance.randint(1, 40))
        jobs -= count
        user = pwd.getpwnam(chance.choice(USERS))
        account = _ACCOUNTS[int(len(_ACCOUNTS) * chance.random() ** 3)]
        partition = chance.choice(["batch", "debug", "gpu", "gpu-preempt"])
        qos = chance.choice(["normal", "normal", "high", "low"])
        size = (
            f"{chance.choice([1, 2, 4, 16])} {1024 * chance.randint(1, 63)} {chance.choice([30, 240, 1440])}"
        )
        gres = f"{gpu}:{chance.choice([1, 2, 4])}" if partition.startswith("gpu") else "-"
        yield f"{count} {user.pw_uid} {user.pw_gid} {account} {partition} {qos} {size} {gres}\n"
