"""What a job's processes tell of it, at a bounded cost.

Reading a process's environment or title blocks while it holds its memory's lock, as on a hung file system.
So each job is read in a thread of its own, which nobody waits for twice.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.node_jobs import UNKNOWN, JobIdentity
from otel_slurm.node.cgroups import JobCgroup, TaskGroup
from otel_slurm.node.environment import WHOLE_JOB_STEPS, name_in, parse_environment, slurm_variables
from otel_slurm.node.files import read_pids, subfolders
from otel_slurm.node.processes import ProcFs

_PROCESSES_TRIED = 4  # in each task, so that a job of a million processes costs no more than another
# Environments that tell nothing are paid for from an allowance of bytes, which each sample tops up.
_FULL_ALLOWANCE, _ALLOWANCE_PER_SAMPLE, _LEAST_COST = 1024 * 1024, 16 * 1024, 4 * 1024
_PATIENCE = 1  # second, for all of a sample's threads together


class Told(NamedTuple):
    """What a job's tasks have told so far. It is replaced whole, so that no thread sees half of a change."""

    identity: JobIdentity | None = None
    node: str | None = None
    is_final: bool = False  # it is from a step that has all of the job, so no later one can add to it
    tasks: frozenset[str] = frozenset()  # the cgroups that have told


class TaskReader:
    """Reads the environments of one run's tasks."""

    def __init__(self, processes: ProcFs, job_id: str | None) -> None:
        self.job_id = job_id
        self.uid: int | None = None
        self.told = Told()
        self.is_refused = False  # for lack of a capability
        self.is_hidden = False  # by hidepid, or in another PID namespace
        self._processes = processes
        self._allowance = _FULL_ALLOWANCE
        self._tries: Counter[str] = Counter()  # by cgroup, so that each task gets its turn
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start_finding_id(self, cgroup: JobCgroup) -> threading.Thread | None:
        """Starts to read the job's id from the title of a step's slurmstepd, which the user cannot change."""
        return self._start(lambda: self._find_id(cgroup))

    def start_reading(self, groups: Sequence[TaskGroup], has_accounting: bool) -> threading.Thread | None:
        """Starts to read the tasks that have not been read yet."""
        self._allowance = min(_FULL_ALLOWANCE, self._allowance + _ALLOWANCE_PER_SAMPLE)
        if self.is_busy or self._allowance <= 0:
            return None
        self.told = self.told._replace(tasks=self.told.tasks & {group.path for group in groups})
        unread = self.unread(groups)
        self._tries = Counter({group.path: self._tries[group.path] for group in unread})
        unread.sort(key=lambda group: (self._tries[group.path], group.step not in WHOLE_JOB_STEPS))
        return self._start(lambda: self._read(unread, has_accounting)) if unread else None

    def unread(self, groups: Sequence[TaskGroup]) -> list[TaskGroup]:
        """The task groups that have processes, and have not been read yet.

        The extern step is left out. It is slurmd's own, and the logins that it adopts have none of Slurm's
        variables.
        """
        others = (group for group in groups if group.step != "extern" and group.path not in self.told.tasks)
        return [group for group in others if read_pids(group.path)]

    def _start(self, work: Callable[[], None]) -> threading.Thread | None:
        def run() -> None:
            try:
                work()
            except OSError:  # the job stays unidentified, which is flagged
                self._allowance -= _FULL_ALLOWANCE

        if self.is_busy:
            return None
        self._thread = threading.Thread(target=run, name="tasks", daemon=True)
        self._thread.start()
        return self._thread

    def _find_id(self, cgroup: JobCgroup) -> None:
        for step in subfolders(cgroup.path):
            for pid in read_pids(f"{step.path}/slurm"):
                if self._uid_of(pid, f"{step.path}/slurm") is not None:
                    self.job_id = self._processes.job_of_slurmstepd(pid)
                    if self.job_id:
                        return
                    break

    def _read(self, groups: Sequence[TaskGroup], has_accounting: bool) -> None:
        for group in groups:
            if self.told.is_final or self._allowance <= 0:
                return
            self._tries[group.path] += 1
            try:
                self._read_task(group, has_accounting)
            except PermissionError:
                self.is_refused = True
                self._allowance -= _FULL_ALLOWANCE
                return

    def _read_task(self, group: TaskGroup, has_accounting: bool) -> None:
        for pid in read_pids(group.path)[:_PROCESSES_TRIED]:
            uid = self._uid_of(pid, group.path)
            environ = b""
            if uid is not None:
                if self.uid is None and uid != 0:  # a task that is about to start is still root's
                    self.uid = uid
                environ = self._processes.environment(pid) or b""
            if self.job_id and (task := parse_environment(environ, self.job_id, group.step, has_accounting)):
                self.uid = uid if self.uid is None else self.uid
                self.is_refused = self.is_hidden = False
                node = name_in(slurm_variables(environ), "SLURMD_NODENAME", "")
                before = self.told
                self.told = Told(
                    _joined(before.identity, task) if before.identity else task,
                    before.node or node or None,
                    group.step in WHOLE_JOB_STEPS,
                    before.tasks | {group.path},
                )
                return
            self._allowance -= max(len(environ), _LEAST_COST)
            if self._allowance <= 0:
                return

    def _uid_of(self, pid: int, cgroup: str) -> int | None:
        """The process's user, or None. It sets `is_hidden` if the process still exists but cannot be seen."""
        try:
            uid = self._processes.uid(pid)
        except PermissionError:
            uid = None
        if uid is None and pid in read_pids(cgroup):
            self.is_hidden = True
        return uid


def wait_for(threads: Iterable[threading.Thread | None]) -> None:
    """Waits a short while for the threads, and leaves behind those that are stuck."""
    started = list(filter(None, threads))
    deadline = time.monotonic() + _PATIENCE
    for thread in started:
        thread.join(max(0, deadline - time.monotonic()))


def _joined(known: JobIdentity, task: JobIdentity) -> JobIdentity:
    """Adds what one more task tells. What is known stays, and so does any GPU that a task has had."""
    return replace(
        known,
        account=task.account if known.account == UNKNOWN else known.account,
        partition=task.partition if known.partition == UNKNOWN else known.partition,
        qos=task.qos if known.account == UNKNOWN else known.qos,
        cpus=known.cpus or task.cpus,
        gpus=tuple(sorted((dict(task.gpus) | dict(known.gpus)).items())),
        shares_gpus=known.shares_gpus or task.shares_gpus,
    )
