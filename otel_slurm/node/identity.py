"""Works out whose job a run is, from the prolog's note and, for what that lacks, from the job's tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from otel_slurm.model.names import NONE
from otel_slurm.model.node_jobs import UNKNOWN, JobIdentity
from otel_slurm.node.cgroups import JobCgroup, TaskGroup
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.notes import Note
from otel_slurm.node.processes import user_name
from otel_slurm.node.tasks import TaskReader

_INSTALL = "install the prolog with `otel-slurm node scripts`"
SHORTFALLS = {
    "no_privilege": (
        "the jobs' environments cannot be read, so their account, partition and QOS are unknown, and GPUs "
        f"that no process uses are absent; {_INSTALL}, "
        "or give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    ),
    "processes_hidden": (
        "the jobs' processes cannot be seen, so their user, account, partition, QOS and GPUs are unknown; "
        "run the agent in the host's PID namespace (hostPID), with CAP_SYS_PTRACE where /proc has hidepid"
    ),
    "job_unidentified": (
        "a job has no task that tells whose it is, so its account, CPUs and untouched GPUs may be absent; "
        + _INSTALL
    ),
    "gpus_of_steps": (
        f"a job may hold more GPUs than its steps have had, and those are absent; {_INSTALL} "
        "and set PrologFlags=Contain"
    ),
    "gpu_sharing_unknown": (
        "only a task tells whether its job has whole GPUs or shards, so their utilization is absent until "
        "one does; to read it the agent needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    ),
    "allocations_unseen": (
        "an allocation that runs no step on this node cannot be seen, so what it holds is absent; "
        f"set PrologFlags=Contain in slurm.conf, and {_INSTALL}"
    ),
    "notes_unreadable": (
        "the prolog's notes cannot be read, so only the jobs' tasks tell whose they are; "
        "give the agent CAP_DAC_READ_SEARCH, or a group that may read notes_dir"
    ),
}


@dataclass(eq=False)
class KnownRun:
    """What is kept of one run of a job. Under PrologFlags=Alloc, it has a cgroup only while a step runs."""

    run: int
    tasks: TaskReader
    note: Note | None = None
    cgroup: JobCgroup | None = None
    node: str = ""  # decided once
    groups: Sequence[TaskGroup] = ()  # as of the last sample that needed them
    has_script: bool = False  # a batch job, which ends with its cgroup
    memory_limit: int | None = None  # this and the next are those of its last cgroup
    soft_memory_limit: int | None = None

    def needs_tasks(self, gpus: GpuConf, has_accounting: bool) -> bool:
        """Whether reading the tasks' environments could still add to what is known."""
        told = self.tasks.told
        if told.is_final or self.note is None:
            return not told.is_final
        noted, of_tasks = self.note.identity, told.identity or JobIdentity()
        lacks_qos = has_accounting and noted.qos == of_tasks.qos == UNKNOWN
        lacks_sharing = bool(noted.gpus) and gpus.has_shares and not of_tasks.gpus
        return lacks_qos or lacks_sharing or not noted.knows_all_gpus

    def identity(self, gpus: GpuConf, has_accounting: bool) -> JobIdentity:
        told = self.tasks.told
        of_tasks = told.identity or JobIdentity()
        if self.note is None or not self.note.identity.knows_all_gpus:
            have_all_told = told.is_final or (
                told.identity is not None and not self.tasks.unread(self.groups)
            )
            of_tasks = replace(of_tasks, knows_all_gpus=have_all_told)
        if self.note is None:
            uid = self.tasks.uid if self.cgroup is None or self.cgroup.uid is None else self.cgroup.uid
            return of_tasks if uid is None else replace(of_tasks, user=user_name(uid))
        noted = self.note.identity
        if not noted.knows_all_gpus:
            noted = replace(noted, gpus=of_tasks.gpus, knows_all_gpus=of_tasks.knows_all_gpus)
        return replace(
            noted,
            user=user_name(self.note.uid) if noted.user == UNKNOWN else noted.user,
            qos=noted.qos if noted.qos != UNKNOWN else of_tasks.qos if has_accounting else NONE,
            cpus=noted.cpus or of_tasks.cpus,
            shares_gpus=bool(noted.gpus) and gpus.has_shares and (of_tasks.shares_gpus or not of_tasks.gpus),
        )

    def shortfall(self, identity: JobIdentity) -> str | None:
        """The key in SHORTFALLS that says why a part of the identity is unknown. An unknown QOS has none."""
        if self.note:
            of_tasks = self.tasks.told.identity
            return (
                "gpu_sharing_unknown" if identity.shares_gpus and not (of_tasks and of_tasks.gpus) else None
            )
        if identity.account != UNKNOWN and identity.partition != UNKNOWN:
            return None
        if self.tasks.is_hidden:
            return "processes_hidden"
        return "no_privilege" if self.tasks.is_refused else "job_unidentified"

    @property
    def may_hold_more_gpus(self) -> bool:
        """Whether the job may hold GPUs that none of the steps seen so far has had."""
        return not (self.tasks.told.is_final or (self.note and self.note.identity.knows_all_gpus))
