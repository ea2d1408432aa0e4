"""The source `cgroups`: every job on this node, with what it has used."""

import socket
import time
from pathlib import Path, PurePath

from otel_slurm.config.node import NodeSettings
from otel_slurm.model.node_jobs import CgroupUsage, NodeJob
from otel_slurm.node.cgroup_v1 import CgroupV1
from otel_slurm.node.cgroup_v2 import CgroupV2
from otel_slurm.node.cgroups import Hierarchy, JobCgroup
from otel_slurm.node.identity import JobIdentifier, KnownJob
from otel_slurm.node.processes import ProcFs
from otel_slurm.slurm.backend import Parsed
from otel_slurm.support.errors import SourceError

_Run = tuple[str, int]  # the cgroup's name and inode


class NoSlurmCgroups(SourceError):
    remedy = (
        "run this on a compute node, with slurmd started and ProctrackType=proctrack/cgroup in slurm.conf; "
        "in a container, mount the host's /sys/fs/cgroup and set cgroup_root"
    )


class CgroupsUnreadable(SourceError):
    remedy = "give the agent CAP_DAC_READ_SEARCH, and check cgroup_root and proc_root"


def open_hierarchy(root: str) -> Hierarchy:
    return CgroupV2(root) if Path(root, "cgroup.controllers").exists() else CgroupV1(root)


class JobReader:
    def __init__(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._processes = ProcFs(settings.proc_root)
        self._hierarchy: Hierarchy | None = None
        # The name that Slurm's folder gives replaces the host's, but not the setting.
        self.node_name = settings.name or socket.gethostname().partition(".")[0]
        self._known: dict[_Run, KnownJob] = {}
        self._cpu_times: dict[_Run, float | None] = {}
        self._last_read: float | None = None

    def read(self) -> Parsed[list[NodeJob]]:
        try:
            return self._read()
        except OSError as error:
            raise CgroupsUnreadable(f"cannot read {error.filename or 'a cgroup'}: {error.strerror}") from None

    def _read(self) -> Parsed[list[NodeJob]]:
        hierarchy, cgroups = self._find_jobs()
        identifier = JobIdentifier(hierarchy, self._processes)
        now = time.monotonic()
        known_now: dict[_Run, KnownJob] = {}
        jobs: dict[tuple[str, str], NodeJob] = {}
        # Where an old run of a requeued job is still ending, the new one replaces it.
        for cgroup in sorted(cgroups, key=lambda cgroup: cgroup.inode):
            run = (cgroup.name, cgroup.inode)
            known = known_now[run] = self._known.get(run) or KnownJob(cgroup.job_id)
            usage = hierarchy.usage(cgroup)
            if usage is None:
                continue
            identifier.update(known, cgroup)
            if known.id is None and "processes_hidden" not in identifier.shortfalls:
                continue  # it is starting or ending
            job = NodeJob(
                node=self._settings.name or cgroup.node or self.node_name,
                id=known.id or PurePath(cgroup.name).name,  # squeue accepts the SLUID too
                cgroup=cgroup.name,
                run=cgroup.inode,
                identity=known.identity,
                usage=usage,
                # Slurm may count cores where the cpuset has their threads.
                cpus_held=min(filter(None, (known.identity.cpus, usage.cpuset_size)), default=None),
                folders=(cgroup.path,),
                cpus_busy=self._cpus_busy(run, usage, now),
            )
            jobs[job.node, job.id] = job
        self._known, self._last_read = known_now, now
        self._cpu_times = {(job.cgroup, job.run): job.usage.cpu_time for job in jobs.values()}
        return Parsed(list(jobs.values()), hierarchy.missing_controllers() | identifier.shortfalls)

    def _find_jobs(self) -> tuple[Hierarchy, list[JobCgroup]]:
        root, name = self._settings.cgroup_root, self._settings.name
        hierarchy = self._hierarchy or open_hierarchy(root)
        cgroups = hierarchy.find_jobs()
        if cgroups is None:
            raise NoSlurmCgroups(f"Slurm has no cgroups in {root}")
        self._hierarchy = hierarchy
        if name and name in hierarchy.nodes:  # a host with several slurmd
            cgroups = [cgroup for cgroup in cgroups if cgroup.node == name]
        elif not name and hierarchy.nodes:
            self.node_name = min(hierarchy.nodes)
        return hierarchy, cgroups

    def _cpus_busy(self, run: _Run, usage: CgroupUsage, now: float) -> float | None:
        """A job that is new since the last reading has used all its time since then."""
        before = self._cpu_times.get(run, None if run in self._known else 0)
        if self._last_read is None or usage.cpu_time is None or before is None:
            return None
        return max(0, usage.cpu_time - before) / (now - self._last_read)
