"""Jobs in cgroup v2: SLICE/[NODE_]slurmstepd.scope/{job_ID or SLUID}/step_STEP/{slurm,user/task_N}."""

import re
import time
from collections.abc import Iterator
from pathlib import PurePath

from otel_slurm.model.node_jobs import CgroupUsage
from otel_slurm.node.cgroups import JobCgroup, TaskGroup, split_memory
from otel_slurm.node.files import count_cpus, read_bytes, read_counters, read_number, subfolders

_SCOPE = "slurmstepd.scope"
_JOB = re.compile(r"job_(?P<id>[0-9]+)|s[0-9A-Z]{13}")
_DEEPEST_SCOPE = 8  # in a Kubernetes pod it is about 6 levels down
_SECONDS_BETWEEN_SEARCHES = 60
_NO_MEMORY = (
    "Slurm's cgroups lack the memory controller, so memory and OOM kills are absent; "
    "set Delegate=yes in slurmd's unit, and EnableControllers=yes in cgroup.conf"
)


class CgroupV2:
    def __init__(self, root: str) -> None:
        self.nodes: set[str] = set()
        self._root = root
        self._scopes: list[str] = []
        self._search_due = 0.0

    def find_jobs(self) -> list[JobCgroup] | None:
        self._scopes = self._current_scopes()
        if not self._scopes:
            return None
        jobs = []
        self.nodes = set()
        for scope in self._scopes:
            parts = PurePath(scope).relative_to(self._root).parts
            in_container = len(parts) > 2  # below more than a slice
            # The container's own folder tells the jobs of two pods apart.
            scope_name = "/".join(parts[-3:]) if in_container else parts[-1]
            node = parts[-1].removesuffix(_SCOPE).removesuffix("_") or None
            if node:
                self.nodes.add(node)
            for folder in subfolders(scope):
                if match := _JOB.fullmatch(folder.name):
                    name = f"{scope_name}/{folder.name}"
                    jobs.append(
                        JobCgroup(node, name, folder.path, folder.inode(), match["id"], None, in_container)
                    )
        return jobs

    def usage(self, job: JobCgroup, earlier: CgroupUsage | None = None) -> CgroupUsage | None:
        path = job.path
        [microseconds] = read_counters(f"{path}/cpu.stat", b"usage_usec")
        reclaimable = read_counters(
            f"{path}/memory.stat", b"inactive_file", b"active_file", b"slab_reclaimable"
        )
        memory, cache = split_memory(read_number(f"{path}/memory.current"), *reclaimable)
        [oom_kills] = [earlier.oom_kills] if earlier else read_counters(f"{path}/memory.events", b"oom_kill")
        usage = CgroupUsage(
            cpu_time=None if microseconds is None else microseconds / 1e6,
            cpuset_size=earlier.cpuset_size if earlier else count_cpus(f"{path}/cpuset.cpus"),
            memory=memory,
            cache=cache,
            memory_peak=read_number(f"{path}/memory.peak"),
            memory_limit=earlier.memory_limit if earlier else read_number(f"{path}/memory.max"),
            oom_kills=oom_kills,
        )
        # Asked last, so that a job that ended halfway through is left out whole.
        [populated] = read_counters(f"{path}/cgroup.events", b"populated")
        return usage if populated else None

    def task_groups(self, job: JobCgroup) -> Iterator[TaskGroup]:
        for step in subfolders(job.path):
            for task in subfolders(f"{step.path}/user"):
                yield TaskGroup(step.name.removeprefix("step_"), task.path)

    def is_suspended(self, job: JobCgroup) -> bool:
        steps = subfolders(job.path)
        return any(read_number(f"{step.path}/user/cgroup.freeze") for step in steps)

    def soft_memory_limit(self, job: JobCgroup) -> int | None:
        return read_number(f"{job.path}/memory.high")

    def missing_controllers(self) -> dict[str, str]:
        for scope in self._scopes:
            controllers = read_bytes(f"{scope}/cgroup.controllers")
            if controllers is not None and b"memory" not in controllers.split():
                return {"no_memory_controller": _NO_MEMORY}
        return {}

    def _current_scopes(self) -> list[str]:
        """Finds slurmstepd's scopes.

        A search of a large tree is slow, so between searches it looks only beside known scopes.
        """
        if time.monotonic() < self._search_due:
            parents = {str(PurePath(scope).parent) for scope in self._scopes}
            folders = (folder for parent in parents for folder in subfolders(parent))
            if scopes := sorted(folder.path for folder in folders if folder.name.endswith(_SCOPE)):
                return scopes
        self._search_due = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
        return sorted(_scopes_below(self._root, _DEEPEST_SCOPE))


def _scopes_below(path: str, depth: int) -> Iterator[str]:
    """Searches the tree for slurmstepd's scopes.

    It skips user.slice and the jobs themselves, where users can make cgroups of any name.
    """
    for folder in subfolders(path):
        if folder.name.endswith(_SCOPE):
            yield folder.path
        elif depth > 1 and folder.name != "user.slice":
            try:
                yield from _scopes_below(folder.path, depth - 1)
            except PermissionError:  # another program's
                continue
