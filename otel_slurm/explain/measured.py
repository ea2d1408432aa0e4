"""Adds to a run what the node agents measured of it."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_slurm.explain.report import GpuUse, RunReport
from otel_slurm.model.runs import Run

_LAST_READING = 300  # seconds after a run's end by which a node agent has given its last values
_IDLE_BELOW = 0.01
_LEAST_MEASURED = 0.5  # of the run, before a GPU is called idle


class Window(NamedTuple):
    """When one run's series were written."""

    job_id: int
    start: int
    end: int


class GpuTime(NamedTuple):
    node: str
    uuid: str
    busy: float
    measured: float


def measured_window(run: Run, next_start: int | None, now: int) -> Window:
    """`next_start` is that of the job's next run, whose series have the same names."""
    assert run.start
    end = (run.end or now) + _LAST_READING
    return Window(run.id, run.start, min(end, next_start or end))


def add_measured(report: RunReport, memory: int | None, gpus: Sequence[GpuTime]) -> None:
    report.memory_without_cache = memory
    for gpu in gpus:
        mean = min(1.0, gpu.busy / gpu.measured)
        idle = mean < _IDLE_BELOW and gpu.measured >= _LEAST_MEASURED * (report.elapsed or 0)
        report.gpus.append(
            GpuUse(
                node=gpu.node,
                uuid=gpu.uuid,
                utilization=round(mean, 3),
                measured=round(gpu.measured),
                idle=idle,
            )
        )
    if gpus:
        mean = sum(gpu.busy for gpu in gpus) / sum(gpu.measured for gpu in gpus)
        report.gpu_utilization = round(min(1.0, mean), 3)
