"""Finds out whose job a cgroup is, from the processes in it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from otel_slurm.model.node_jobs import JobIdentity
from otel_slurm.node.cgroups import Hierarchy, JobCgroup, TaskGroup
from otel_slurm.node.environment import WHOLE_JOB_STEPS, parse_environment
from otel_slurm.node.files import read_pids, subfolders
from otel_slurm.node.processes import ProcFs, user_name

_PROCESSES_TRIED = 4  # in each task, so that a job of a million processes costs no more than another
_NO_PRIVILEGE = (
    "the jobs' environments cannot be read, so their account, partition and QOS are unknown, and GPUs that "
    "no process uses are absent; give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
)
_HIDDEN = (
    "the jobs' processes cannot be seen, so their user, account, partition, QOS and GPUs are unknown; "
    "run the agent in the host's PID namespace (hostPID), with CAP_SYS_PTRACE where /proc has hidepid"
)


@dataclass
class KnownJob:
    """What is kept of one run of a job. Its attributes never change once a task has told them."""

    id: str | None
    identity: JobIdentity = field(default_factory=JobIdentity)
    told: bool = False
    complete: bool = False  # no later step can add to it
    tasks_read: set[str] = field(default_factory=set)


class JobIdentifier:
    """For one reading."""

    def __init__(self, hierarchy: Hierarchy, processes: ProcFs) -> None:
        self.shortfalls: dict[str, str] = {}
        self._hierarchy = hierarchy
        self._processes = processes

    def update(self, known: KnownJob, cgroup: JobCgroup) -> None:
        if known.complete:
            return
        known.id = known.id or self._job_id(cgroup)
        if cgroup.uid is not None and not known.told:
            known.identity = JobIdentity(user=user_name(cgroup.uid))
        groups = sorted(self._hierarchy.task_groups(cgroup), key=lambda g: g.step not in WHOLE_JOB_STEPS)
        known.tasks_read &= {group.path for group in groups}
        for group in groups:
            if not known.complete and group.step != "extern" and group.path not in known.tasks_read:
                self._read_task(known, cgroup, group)

    def _job_id(self, cgroup: JobCgroup) -> str | None:
        """From the title of a step's slurmstepd, which the user cannot change."""
        for step in subfolders(cgroup.path):
            for pid in read_pids(f"{step.path}/slurm"):
                if self._uid(pid, f"{step.path}/slurm") is not None:
                    if job_id := self._processes.job_of_slurmstepd(pid):
                        return job_id
                    break
        return None

    def _read_task(self, known: KnownJob, cgroup: JobCgroup, group: TaskGroup) -> None:
        for pid in read_pids(group.path)[:_PROCESSES_TRIED]:
            uid = self._uid(pid, group.path)
            if uid is None:
                continue
            user = user_name(uid if cgroup.uid is None else cgroup.uid)
            if not known.told and uid != 0:  # a task that is about to start is still root's
                known.identity = JobIdentity(user=user)
            try:
                environ = self._processes.environment(pid) or b""
            except PermissionError:
                self.shortfalls["no_privilege"] = _NO_PRIVILEGE
                return
            if known.id and (told := parse_environment(environ, known.id, group.step, user)):
                known.identity = _with_gpus_of(known.identity, told) if known.told else told
                known.told = True
                known.complete = group.step in WHOLE_JOB_STEPS
                known.tasks_read.add(group.path)
                return

    def _uid(self, pid: int, cgroup: str) -> int | None:
        """Tells a process that is hidden from one that has just ended."""
        try:
            uid = self._processes.uid(pid)
        except PermissionError:
            uid = None
        if uid is None and pid in read_pids(cgroup):
            self.shortfalls["processes_hidden"] = _HIDDEN
        return uid


def _with_gpus_of(identity: JobIdentity, task: JobIdentity) -> JobIdentity:
    """A GPU that one task had stays the job's until the job ends."""
    gpus = dict(task.gpus) | dict(identity.gpus)
    return replace(
        identity, gpus=tuple(sorted(gpus.items())), shares_gpus=identity.shares_gpus or task.shares_gpus
    )
