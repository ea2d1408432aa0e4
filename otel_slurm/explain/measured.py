"""Adds to a run what the node agents measured of it."""

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import GpuUse, RunReport
from otel_slurm.model.runs import Run

_LAST_READING = 300  # seconds after a run's end by which a node agent has given its last values
_IDLE_BELOW = 0.01
_LEAST_MEASURED = 0.5  # of the run, before a GPU is called idle


def add_measured(report: RunReport, run: Run, next_start: int | None, lookup: Lookup) -> None:
    """`next_start` is that of the job's next run, whose series have the same names."""
    assert run.start
    end = (run.end or int(lookup.now)) + _LAST_READING
    period = run.id, run.start, min(end, next_start or end)
    report.memory_without_cache = lookup.measured_memory(*period)
    if not run.resources.get("gpu") or (times := lookup.measured_gpus(*period)) is None:
        return
    if not times:
        lookup.note_unknown("store", "the store has no series of this job's GPUs")
        return
    for gpu in times:
        mean = min(1.0, gpu.busy / gpu.measured)
        idle = mean < _IDLE_BELOW and gpu.measured >= _LEAST_MEASURED * run.elapsed
        report.gpus.append(
            GpuUse(
                node=gpu.node,
                uuid=gpu.uuid,
                utilization=round(mean, 3),
                measured=round(gpu.measured),
                idle=idle,
            )
        )
    mean = sum(gpu.busy for gpu in times) / sum(gpu.measured for gpu in times)
    report.gpu_utilization = round(min(1.0, mean), 3)
