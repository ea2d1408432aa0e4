"""What the two backends do alike in building runs."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from otel_slurm.model.runs import Run, UnsettledRun


def with_steps(run: Run, peaks: Sequence[int | None]) -> Run:
    """`peaks` is each step's memory, or None for a step that has reported nothing."""
    known = [peak for peak in peaks if peak is not None]
    # Where nothing is gathered, Slurm gives a CPU time of exactly 0.
    cpu_time = run.cpu_time if known else run.cpu_time or None
    run = replace(run, cpu_time=cpu_time, peak_memory=max(known, default=0) or None)
    return run if len(known) == len(peaks) else UnsettledRun(**asdict(run))
