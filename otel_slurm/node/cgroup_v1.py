"""Slurm's jobs in cgroup v1: CONTROLLER/slurm[_NODE]/uid_N/job_ID/step_STEP[/task_N]."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from otel_slurm.model.node_jobs import CgroupUsage
from otel_slurm.node.cgroups import JobCgroup, TaskGroup, split_memory
from otel_slurm.node.files import count_cpus, read_bytes, read_counters, read_number, read_pids, subfolders

# A job is looked for in each. The first that has it lists its processes, so those with tasks come first.
_CONTROLLERS = ("memory", "cpuacct", "freezer", "cpuset")
_SLURM = re.compile(r"slurm(?:_(?P<node>.+))?")
_USER = re.compile(r"uid_([0-9]+)")
_JOB = re.compile(r"job_([0-9]+)")
_UNLIMITED = 2**62  # the kernel's "no limit" is 2**63, rounded down to whole pages
_REMEDY = "set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf"
_MISSING = {
    "memory": f"Slurm does not use the memory controller, so memory and OOM kills are absent; {_REMEDY}",
    "cpuacct": f"Slurm does not use the cpuacct controller, so CPU time is absent; {_REMEDY}",
}


class _Run(NamedTuple):
    cgroup: JobCgroup  # with the inode by which the run was first known
    controller: str  # the one that its path is in
    inode: int  # of that path


class CgroupV1:
    def __init__(self, root: str) -> None:
        self.nodes: set[str] = set()
        self._root = root
        self._in_use: set[str] = set()
        self._runs: dict[str, _Run] = {}  # by the cgroup's name
        # The kernel counts a kill only in the victim's own cgroup, which goes when its step ends.
        self._oom_kills: dict[int, dict[str, int]] = {}  # by the job's inode, then by cgroup

    def find_jobs(self) -> list[JobCgroup] | None:
        self._in_use, self.nodes = set(), set()
        found: dict[str, dict[str, JobCgroup]] = {}  # by name, then by controller
        for controller in _CONTROLLERS:
            for folder in subfolders(f"{self._root}/{controller}"):
                if slurm := _SLURM.fullmatch(folder.name):
                    self._in_use.add(controller)
                    if slurm["node"]:
                        self.nodes.add(slurm["node"])
                    for job in _jobs_in(folder.path, folder.name, slurm["node"]):
                        found.setdefault(job.name, {})[controller] = job
        self._runs = {name: _followed(self._runs.get(name), cgroups) for name, cgroups in found.items()}
        jobs = [run.cgroup for run in self._runs.values()]
        self._oom_kills = {job.inode: self._oom_kills.get(job.inode, {}) for job in jobs}
        return jobs if self._in_use else None

    def usage(self, job: JobCgroup, earlier: CgroupUsage | None = None) -> CgroupUsage | None:
        path = f"{self._root}/memory/{job.name}"
        nanoseconds = read_number(f"{self._root}/cpuacct/{job.name}/cpuacct.usage")
        reclaimable = read_counters(f"{path}/memory.stat", b"total_inactive_file", b"total_active_file")
        memory, cache = split_memory(read_number(f"{path}/memory.usage_in_bytes"), *reclaimable)
        limit = earlier.memory_limit if earlier else read_number(f"{path}/memory.limit_in_bytes")
        cgroups = [group.path for group in self.task_groups(job)]
        usage = CgroupUsage(
            cpu_time=None if nanoseconds is None else nanoseconds / 1e9,
            cpuset_size=earlier.cpuset_size
            if earlier
            else count_cpus(f"{self._root}/cpuset/{job.name}/cpuset.cpus"),
            memory=memory,
            cache=cache,
            memory_peak=read_number(f"{path}/memory.max_usage_in_bytes"),
            memory_limit=limit if limit and limit < _UNLIMITED else None,
            oom_kills=self._count_oom_kills(job, cgroups),
        )
        # Asked last, so that a job that ended halfway through is left out whole.
        return usage if any(map(read_pids, [*cgroups, job.path])) else None

    def task_groups(self, job: JobCgroup) -> Iterator[TaskGroup]:
        for step in subfolders(job.path):
            for cgroup in (*subfolders(step.path), step):
                yield TaskGroup(step.name.removeprefix("step_"), cgroup.path)

    def is_suspended(self, job: JobCgroup) -> bool:
        steps = subfolders(f"{self._root}/freezer/{job.name}")
        return any(read_bytes(f"{step.path}/freezer.state") == b"FROZEN\n" for step in steps)

    def soft_memory_limit(self, job: JobCgroup) -> int | None:
        limit = read_number(f"{self._root}/memory/{job.name}/memory.soft_limit_in_bytes")
        return limit if limit and limit < _UNLIMITED else None

    def missing_controllers(self) -> dict[str, str]:
        return {f"no_{name}_controller": text for name, text in _MISSING.items() if name not in self._in_use}

    def _count_oom_kills(self, job: JobCgroup, cgroups: list[str]) -> int | None:
        kills = self._oom_kills[job.inode]
        for cgroup in cgroups:
            [count] = read_counters(f"{cgroup}/memory.oom_control", b"oom_kill")
            if count:
                kills[cgroup] = count
            elif count == 0:
                kills.setdefault(job.path, 0)  # known to be 0, without an entry for each of countless steps
        return sum(kills.values()) if kills else None


def _followed(before: _Run | None, cgroups: dict[str, JobCgroup]) -> _Run:
    """Matches a job's cgroups to the run that was known before, or begins a new run.

    Slurm makes and removes a job's cgroups one controller at a time, and all the while it is one run.
    """
    controller, first = next(iter(cgroups.items()))
    if before and before.controller not in cgroups:
        if _CONTROLLERS.index(controller) > _CONTROLLERS.index(before.controller):
            return before  # it is ending
    elif before and cgroups[before.controller].inode == before.inode:
        return _Run(replace(first, inode=before.cgroup.inode), controller, first.inode)
    return _Run(first, controller, first.inode)


def _jobs_in(path: str, name: str, node: str | None) -> Iterator[JobCgroup]:
    for user_folder in subfolders(path):
        if user := _USER.fullmatch(user_folder.name):
            for folder in subfolders(user_folder.path):
                if job := _JOB.fullmatch(folder.name):
                    job_name = f"{name}/{user_folder.name}/{folder.name}"
                    yield JobCgroup(node, job_name, folder.path, folder.inode(), job[1], int(user[1]))
