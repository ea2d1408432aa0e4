"""Finds every job on this node, by its cgroup or by the prolog's note, with what it has used."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from otel_slurm.config.node import NodeSettings
from otel_slurm.model.node_jobs import CgroupUsage, NodeJob
from otel_slurm.node.cgroup_v1 import CgroupV1
from otel_slurm.node.cgroup_v2 import CgroupV2
from otel_slurm.node.cgroups import Hierarchy, JobCgroup
from otel_slurm.node.files import subfolders
from otel_slurm.node.identity import SHORTFALLS, KnownRun
from otel_slurm.node.local_slurm import LocalSlurm
from otel_slurm.node.notes import Note, NoteReader
from otel_slurm.node.processes import ProcFs
from otel_slurm.node.run_follower import RunFollower
from otel_slurm.node.tasks import wait_for
from otel_slurm.slurm.backend import Parsed
from otel_slurm.support.errors import SourceError
from otel_slurm.support.grouping import group_by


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
        self._runs = RunFollower(ProcFs(settings.proc_root))
        self._notes = NoteReader(settings.notes_dir)
        self._slurm = LocalSlurm(settings)
        self._hierarchy: Hierarchy | None = None
        self._last: dict[tuple[str, int], NodeJob] = {}  # by the path and inode of its cgroup
        # The name in Slurm's folders or in the notes replaces this one, but not the setting.
        self.node_name = settings.name or self._slurm.name

    def read(self, quickly: bool = False) -> Parsed[list[NodeJob]]:
        """Lists the node's jobs.

        With `quickly`, a cgroup that was read before keeps its limits and its state of suspension.
        """
        try:
            return self._read(self._last if quickly else {})
        except OSError as error:
            raise CgroupsUnreadable(f"cannot read {error.filename or 'a cgroup'}: {error.strerror}") from None

    def _read(self, last: Mapping[tuple[str, int], NodeJob]) -> Parsed[list[NodeJob]]:
        if self._slurm.is_stale:
            self._slurm = LocalSlurm(self._settings)
        reasons = set()
        hierarchy, cgroups = self._find_cgroups()
        try:
            notes = self._notes.read()
        except PermissionError:
            notes = []
            reasons.add("notes_unreadable")
        cgroups, notes = self._of_this_node(hierarchy, cgroups, notes)
        earlier = {each.path: job for each in cgroups if (job := last.get((each.path, each.inode)))}
        usages = {}
        for cgroup in cgroups:
            before = earlier.get(cgroup.path)
            if usage := hierarchy.usage(cgroup, before.usage if before else None):
                usages[cgroup.path] = usage
        runs = self._runs.follow([cgroup for cgroup in cgroups if cgroup.path in usages], notes, self._slurm)
        self._read_tasks(runs, hierarchy)

        jobs = {}
        for known in runs:
            if known.tasks.job_id or known.tasks.is_hidden or known.tasks.is_busy:  # else it starts or ends
                usage = usages[known.cgroup.path] if known.cgroup else CgroupUsage()
                before = earlier.get(known.cgroup.path) if known.cgroup else None
                jobs[known] = self._job(known, usage, hierarchy, before)
        self._last = {(known.cgroup.path, known.cgroup.inode): jobs[known] for known in jobs if known.cgroup}
        reasons.update(self._reasons(jobs))
        shortfalls = {reason: SHORTFALLS[reason] for reason in sorted(reasons)}
        return Parsed(list(jobs.values()), hierarchy.missing_controllers() | shortfalls)

    def _find_cgroups(self) -> tuple[Hierarchy, list[JobCgroup]]:
        root = self._settings.cgroup_root
        hierarchy = self._hierarchy or open_hierarchy(root)
        cgroups = hierarchy.find_jobs()
        if cgroups is None:
            raise NoSlurmCgroups(f"Slurm has no cgroups in {root}")
        self._hierarchy = hierarchy
        return hierarchy, cgroups

    def _of_this_node(
        self, hierarchy: Hierarchy, cgroups: list[JobCgroup], notes: list[Note]
    ) -> tuple[list[JobCgroup], list[Note]]:
        """Keeps the cgroups and notes of the slurmd that the setting `name` chooses among several."""
        name = self._settings.name
        if name and name in hierarchy.nodes:
            cgroups = [cgroup for cgroup in cgroups if cgroup.node == name]
            notes = [note for note in notes if note.node == name]
        if not name and (names := hierarchy.nodes or {note.node for note in notes if note.node}):
            self.node_name = self.node_name if self.node_name in names else min(names)
        return cgroups, notes

    def _read_tasks(self, runs: Sequence[KnownRun], hierarchy: Hierarchy) -> None:
        has_accounting = self._slurm.conf.has_accounting
        threads = []
        for known in runs:
            if known.cgroup and known.needs_tasks(self._slurm.gpus(self._slurms_name(known)), has_accounting):
                known.groups = list(hierarchy.task_groups(known.cgroup))
                threads.append(known.tasks.start_reading(known.groups, has_accounting))
        wait_for(threads)

    def _slurms_name(self, known: KnownRun) -> str:
        return (known.cgroup and known.cgroup.node) or (known.note and known.note.node) or self.node_name

    def _job(
        self, known: KnownRun, usage: CgroupUsage, hierarchy: Hierarchy, earlier: NodeJob | None
    ) -> NodeJob:
        cgroup, conf, name = known.cgroup, self._slurm.conf, self._slurms_name(known)
        identity = known.identity(self._slurm.gpus(name), conf.has_accounting)
        # A pod's slurmd has a name of its own, which only its jobs can tell.
        is_nameless = cgroup and cgroup.in_container and not (cgroup.node or known.note)
        known.node = known.node or self._settings.name or (is_nameless and known.tasks.told.node) or name
        if cgroup and known.note and not known.has_script:
            known.has_script = any(step.name == "step_batch" for step in subfolders(cgroup.path))
        if cgroup and usage.memory_limit != known.memory_limit:
            known.memory_limit = usage.memory_limit
            known.soft_memory_limit = hierarchy.soft_memory_limit(cgroup)
        suspended = earlier.suspended if earlier else cgroup is not None and hierarchy.is_suspended(cgroup)
        # Slurm may count cores where the cpuset has their threads.
        cpus = min(filter(None, (identity.cpus, usage.cpuset_size)), default=None)
        # squeue accepts a SLUID too.
        job_id = known.tasks.job_id or PurePath(cgroup.name if cgroup else "").name
        return NodeJob(
            node=known.node,
            id=job_id,
            cgroup=cgroup.name if cgroup else f"{name}/job_{job_id}",
            run=known.run,
            identity=identity,
            usage=usage,
            cpus_held=0 if suspended else cpus,
            memory_held=conf.memory_held(identity.partition, known.memory_limit, known.soft_memory_limit),
            suspended=suspended,
            in_container=cgroup is not None and cgroup.in_container,
            folders=(cgroup.path,) if cgroup else (),
        )

    def _reasons(self, jobs: dict[KnownRun, NodeJob]) -> Iterator[str]:
        """Yields the key in SHORTFALLS for each thing that is not known of the jobs."""
        conf = self._slurm.conf
        has_prolog = self._slurm.has_scripts or self._notes.has_seen_one
        if conf.is_whole and not (conf.contains_jobs or (conf.runs_prolog_at_once and has_prolog)):
            yield "allocations_unseen"
        for name, members in group_by(jobs, self._slurms_name).items():
            gpus = self._slurm.gpus(name)
            held = {index for known in members for index, _ in jobs[known].identity.gpus}
            has_spare_gpus = len(held) < gpus.count if gpus.knows_gres else conf.has_gpus
            for known in members:
                if reason := known.shortfall(jobs[known].identity):
                    yield reason
                elif has_spare_gpus and known.may_hold_more_gpus:
                    yield "gpus_of_steps"
