"""The notes that the prolog leaves: one file for each job, with facts that no user can change."""

import os
from dataclasses import dataclass

from otel_slurm.model.names import NONE
from otel_slurm.model.node_jobs import UNKNOWN, JobIdentity
from otel_slurm.node import environment
from otel_slurm.node.files import read_bytes


@dataclass(frozen=True, eq=False)
class Note:
    """What the prolog wrote of one job. It is the same object for as long as its file is unchanged."""

    node: str
    id: str
    sluid: str  # empty before 26.05
    uid: int
    identity: JobIdentity  # its QOS is unknown before 26.05
    written: int  # in nanoseconds; a requeued job has a new note


class NoteReader:
    def __init__(self, folder: str) -> None:
        self.has_seen_one = False  # so the node has the prolog
        self._folder = folder
        self._notes: dict[tuple[str, int], Note] = {}

    def read(self) -> list[Note]:
        """Reads the notes, oldest first. Raises PermissionError if they are closed to the agent."""
        try:
            with os.scandir(self._folder) as entries:
                files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        notes = {}
        for file in files:
            try:
                status = file.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            key = (file.name, status.st_mtime_ns)
            if status.st_uid not in (0, os.geteuid()):
                continue
            if note := self._notes.get(key) or parse_note(read_bytes(file.path) or b"", status.st_mtime_ns):
                notes[key] = note
        self._notes = notes
        self.has_seen_one = self.has_seen_one or bool(notes)
        return sorted(notes.values(), key=lambda note: note.written)


def parse_note(content: bytes, written: int) -> Note | None:
    """Parses a note's file. None if it was cut short, as on a full disk."""
    variables = environment.slurm_variables(content)
    job_id, uid = (environment.whole_number(variables.get(f"SLURM_JOB_{key}", "")) for key in ("ID", "UID"))
    if not content.endswith(b"\0END\0") or job_id is None or uid is None:
        return None
    sluid = variables.get("SLURM_JOB_SLUID", "")
    # Without PrologFlags=Alloc, a step on some of the job's nodes gives the prolog another node's GPUs.
    nodes = variables.get("SLURM_JOB_NUM_NODES")
    has_own_gpus = not nodes or nodes == "1" or nodes == str(len(environment.hosts_in(variables)))
    identity = JobIdentity(
        user=environment.name_in(variables, "SLURM_JOB_USER", UNKNOWN),
        account=environment.name_in(variables, "SLURM_JOB_ACCOUNT", NONE),
        partition=environment.name_in(variables, "SLURM_JOB_PARTITION", UNKNOWN),
        qos=environment.name_in(variables, "SLURM_JOB_QOS", UNKNOWN),
        cpus=environment.cpus_here(variables.get("SLURM_JOB_CPUS_PER_NODE", ""), variables),
        gpus=environment.gpus_in(variables, "SLURM_JOB_GPUS") if has_own_gpus else (),
        knows_all_gpus=has_own_gpus,
    )
    return Note(
        environment.name_in(variables, "SLURMD_NODENAME", ""), str(job_id), sluid, uid, identity, written
    )
