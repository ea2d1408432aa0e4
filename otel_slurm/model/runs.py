"""Runs of jobs, and what they used."""

from msgspec import Struct


class Run(Struct, frozen=True, kw_only=True):
    """A finished run of a job, as accounting has it."""

    id: int
    start: int
    end: int
    elapsed: int
    account: str
    partition: str
    qos: str
    user: str
    cpus: int
    memory: int | None
    cpu_time: float | None
    peak_memory: int | None


class StepUsage(Struct, frozen=True):
    job_id: int
    step: str
    cpu_time: float
    memory: int


class UnsettledRun(Run, frozen=True, kw_only=True):
    """A run with a step whose use is not in yet. A job that is killed ends before its steps do."""
