"""What the two backends do alike in building runs."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.jobs import FINISHED_STATES
from otel_slurm.model.runs import Run

END_STATES = (*FINISHED_STATES, "requeued", "resizing")
_ENDED_BY_ITSELF = ("completed", "failed", "out_of_memory")
NO_NODES = "None assigned"


class Step(NamedTuple):
    start: int | None
    end: int | None
    peak_memory: int | None  # None if nothing was gathered


def with_steps(run: Run, steps: Sequence[Step]) -> Run:
    measured = [step for step in steps if step.peak_memory is not None]
    return replace(
        run,
        # Where nothing is gathered, Slurm gives a CPU time of exactly 0.
        cpu_time=run.cpu_time if measured else run.cpu_time or None,
        peak_memory=_peak_memory(measured, run.resources.get("memory")),
        steps_ended=run.state == "resizing" or all(_has_ended(step, run, bool(measured)) for step in steps),
    )


def _has_ended(step: Step, run: Run, use_is_gathered: bool) -> bool:
    """slurmdbd gives a step that still runs the job's end, so only its lack of use tells it apart."""
    if step.peak_memory is not None or step.end != run.end:
        return bool(step.end)
    return run.state in _ENDED_BY_ITSELF and not use_is_gathered


def _peak_memory(steps: Sequence[Step], held: int | None) -> int | None:
    """The largest sum of the peaks of steps that ran at the same time.

    Their peaks need not have coincided, so the sum is cut to what the job held.
    """
    moments = []
    for position, step in enumerate(steps):
        start, peak = step.start or 0, step.peak_memory or 0
        # Times are whole seconds. Within one, steps that end go first; then, one by one, those that
        # both start and end in it; then those that start.
        if step.end and step.end <= start:
            moments += [(start, 1, position, 0, peak), (start, 1, position, 1, -peak)]
        else:
            moments.append((start, 2, position, 0, peak))
            if step.end:
                moments.append((step.end, 0, position, 0, -peak))
    in_use = highest = 0
    for *_, change in sorted(moments):
        in_use += change
        highest = max(highest, in_use)
    largest_step = max((step.peak_memory or 0 for step in steps), default=0)
    return max(largest_step, min(highest, held or highest)) or None
