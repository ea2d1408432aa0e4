"""Joins each job's cgroup to the prolog's note, and both to what is known of the run."""

from collections.abc import Sequence
from pathlib import PurePath

from otel_slurm.node.cgroups import JobCgroup
from otel_slurm.node.identity import KnownRun
from otel_slurm.node.local_slurm import LocalSlurm
from otel_slurm.node.notes import Note
from otel_slurm.node.processes import ProcFs
from otel_slurm.node.tasks import TaskReader, wait_for


class RunFollower:
    def __init__(self, processes: ProcFs) -> None:
        self._processes = processes
        self._runs: list[KnownRun] = []
        self._spent: set[Note] = set()  # of runs that have ended, whose epilog has not run yet

    def follow(
        self, cgroups: Sequence[JobCgroup], notes: Sequence[Note], slurm: LocalSlurm
    ) -> list[KnownRun]:
        """The runs that are on the node now. Each is the same object from its first sample to its last."""
        running = self._with_cgroups(cgroups, slurm)
        self._spent.intersection_update(notes)
        taken = self._spent | {known.note for known in running}
        free = [note for note in notes if note not in taken]
        between_steps = {known.note: known for known in self._runs if known.note and not known.cgroup}

        _find_ids(running, free)
        for position, known in enumerate(running):
            if known.note is None and (note := next((each for each in free if _is_of(each, known)), None)):
                free.remove(note)
                known.note = note
                if earlier := between_steps.get(note):
                    earlier.cgroup = known.cgroup
                    running[position] = earlier
        allocations = [
            between_steps.get(note) or KnownRun(note.written, TaskReader(self._processes, note.id), note)
            for note in free
            if _is_allocation(note, notes, slurm)
        ]
        # Where an old run of a requeued job is still ending, the new one replaces it.
        self._runs = [*{_place(known): known for known in running}.values(), *allocations]
        return self._runs

    def _with_cgroups(self, cgroups: Sequence[JobCgroup], slurm: LocalSlurm) -> list[KnownRun]:
        """A run for each cgroup, oldest first. The runs whose cgroup has gone are left without one."""
        before = {(known.cgroup.name, known.cgroup.inode): known for known in self._runs if known.cgroup}
        running = []
        for cgroup in sorted(cgroups, key=lambda cgroup: cgroup.inode):
            known = before.pop((cgroup.name, cgroup.inode), None)
            if known is None:
                known = KnownRun(cgroup.inode, TaskReader(self._processes, cgroup.job_id))
            known.cgroup = cgroup  # in v1 its path may be another controller's by now
            running.append(known)
        for known in before.values():
            known.cgroup = None
            if known.note and (known.has_script or slurm.conf.contains_jobs):
                self._spent.add(known.note)
        return running


def _find_ids(running: Sequence[KnownRun], notes: Sequence[Note]) -> None:
    """Gives a job id to each cgroup that is named by a SLUID."""
    threads = []
    for known in running:
        if known.cgroup and not known.tasks.job_id:
            sluid = PurePath(known.cgroup.name).name
            if note := next((note for note in notes if note.sluid == sluid), None):
                known.tasks.job_id = note.id
            else:
                threads.append(known.tasks.start_finding_id(known.cgroup))
    wait_for(threads)


def _is_of(note: Note, known: KnownRun) -> bool:
    """Whether the note can be this run's. Two pods whose folders name no node take a job's notes in turn."""
    node = known.cgroup.node if known.cgroup else None
    return note.id == known.tasks.job_id and node in (None, note.node)


def _is_allocation(note: Note, notes: Sequence[Note], slurm: LocalSlurm) -> bool:
    """Whether a note without a cgroup is a job between its steps, and not one whose epilog was missed."""
    conf, gpus = slurm.conf, set(note.identity.gpus)
    if conf.contains_jobs or (conf.is_whole and not conf.scripts("epilog")):
        return False
    if not (gpus and slurm.gpus(note.node).whole_gpus_only):
        return True
    later = (other for other in notes if other.node == note.node and other.written > note.written)
    return all(gpus.isdisjoint(other.identity.gpus) for other in later)


def _place(known: KnownRun) -> tuple[str, str]:
    """A key that is the same for all runs of one job under one slurmd."""
    folder, _, name = (known.cgroup.name if known.cgroup else "").rpartition("/")
    return folder, known.tasks.job_id or name
