"""Jobs in cgroup v2: SLICE/[NODE_]slurmstepd.scope/{job_ID or SLUID}/step_STEP/{slurm,user/task_N}."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from otel_slurm.model.node_jobs import CgroupUsage
from otel_slurm.node.cgroups import JobCgroup, TaskGroup, split_memory
from otel_slurm.node.files import count_cpus, read_bytes, read_counters, read_number, subfolders

_SCOPE = "slurmstepd.scope"
_JOB = re.compile(r"job_(?P<id>[0-9]+)|s[0-9A-Z]{13}")
_DEEPEST_SCOPE = 8  # in a Kubernetes pod it is about 6 levels down
_NO_MEMORY = (
    "Slurm's cgroups lack the memory controller, so memory and OOM kills are absent; "
    "set Delegate=yes in slurmd's unit, and EnableControllers=yes in cgroup.conf"
)


class CgroupV2:
    def __init__(self, root: str) -> None:
        self.nodes: set[str] = set()
        self._root = root
        self._scopes: list[str] = []

    def find_jobs(self) -> list[JobCgroup] | None:
        self._scopes = self._find_scopes()
        if not self._scopes:
            return None
        jobs = []
        self.nodes = set()
        for scope in self._scopes:
            scope_name = PurePath(scope).name
            node = scope_name.removesuffix(_SCOPE).removesuffix("_") or None
            if node:
                self.nodes.add(node)
            for folder in subfolders(scope):
                if match := _JOB.fullmatch(folder.name):
                    name = f"{scope_name}/{folder.name}"
                    jobs.append(JobCgroup(node, name, folder.path, folder.inode(), match["id"]))
        return jobs

    def usage(self, job: JobCgroup) -> CgroupUsage | None:
        path = job.path
        [microseconds] = read_counters(f"{path}/cpu.stat", b"usage_usec")
        reclaimable = read_counters(
            f"{path}/memory.stat", b"inactive_file", b"active_file", b"slab_reclaimable"
        )
        memory, cache = split_memory(read_number(f"{path}/memory.current"), *reclaimable)
        [oom_kills] = read_counters(f"{path}/memory.events", b"oom_kill")
        usage = CgroupUsage(
            cpu_time=None if microseconds is None else microseconds / 1e6,
            cpuset_size=count_cpus(f"{path}/cpuset.cpus"),
            memory=memory,
            cache=cache,
            memory_peak=read_number(f"{path}/memory.peak"),
            memory_limit=read_number(f"{path}/memory.max"),
            oom_kills=oom_kills,
        )
        # Asked last, so that a job that ended halfway through is left out whole.
        [populated] = read_counters(f"{path}/cgroup.events", b"populated")
        return usage if populated else None

    def task_groups(self, job: JobCgroup) -> Iterator[TaskGroup]:
        for step in subfolders(job.path):
            for task in subfolders(f"{step.path}/user"):
                yield TaskGroup(step.name.removeprefix("step_"), task.path)

    def missing_controllers(self) -> dict[str, str]:
        for scope in self._scopes:
            controllers = read_bytes(f"{scope}/cgroup.controllers")
            if controllers is not None and b"memory" not in controllers.split():
                return {"no_memory_controller": _NO_MEMORY}
        return {}

    def _find_scopes(self) -> list[str]:
        """Those nearest the root. Users can make cgroups of any name below user.slice."""
        level = [self._root]
        for _ in range(_DEEPEST_SCOPE):
            folders = [folder for path in level for folder in subfolders(path) if folder.name != "user.slice"]
            if scopes := [folder.path for folder in folders if folder.name.endswith(_SCOPE)]:
                return sorted(scopes)
            level = [folder.path for folder in folders]
        return []
