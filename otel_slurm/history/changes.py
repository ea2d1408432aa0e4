"""What happened to jobs between two readings."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.snapshot import Shortfall


class Start(NamedTuple):
    spec: JobSpec
    wait: int  # since the job became eligible


class Requeue(NamedTuple):
    spec: JobSpec
    times: int


class Ending(NamedTuple):
    spec: JobSpec
    state: str
    tasks: int
    elapsed: int | None  # None if it never ran


@dataclass
class Changes:
    starts: list[Start] = field(default_factory=list)
    requeues: list[Requeue] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
    shortfalls: list[Shortfall] = field(default_factory=list)
