"""What the two backends do alike in building runs."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.jobs import FINISHED_STATES
from otel_slurm.model.runs import Run
from otel_slurm.slurm.formats.values import UNSET

END_STATES = (*FINISHED_STATES, "requeued", "resizing")
_ENDED_BY_ITSELF = ("completed", "failed", "out_of_memory")
NO_NODES = "None assigned"
# The end of a query by job id. Without one, the asking host's own clock would cut off jobs and steps.
FAR_FUTURE = 4_000_000_000
MOST_NODES = 1_000_000  # of a job, for a query that needs a range

# Slurm's counters of use can wrap around below 0. These bounds are far above any real node.
_MOST_CPUS_OF_A_NODE = 2048
_MOST_WATTS_OF_A_NODE = 100_000
_MOST_BYTES = 2**56
_STEPS_OUTLAST_SECONDS = 600  # the steps of a killed job end after it
_LAUNCH_SECONDS = 1  # a step that failed to start is this short, and may report nothing
_SAMPLE_SECONDS = 30  # the default of JobAcctGatherFrequency; a shorter step is seen only as it starts
_MOST_GPU_PERCENT = 100_000
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


class Step(NamedTuple):
    """One step of a run. A figure that has wrapped around, or is a mark for "not set", is None."""

    start: int | None
    end: int | None
    cpu_time: float | None  # TotalCPU
    is_sampled: bool  # it has TRESUsageInTot, which has the next two
    sampled_cpu_time: float | None
    peak_memory: int | None  # the sum of its tasks' peaks
    largest_task: int | None = None  # the highest of those peaks
    tasks: int | None = None
    nodes: int | None = None
    gpu_utilization: int | None = None  # the peak of its busiest task
    gpu_memory: int | None = None


def with_use(run: Run, steps: Sequence[Step], total_cpu: float | None, energy: int | None) -> Run:
    """The run with what it used. `total_cpu` is Slurm's sum of the steps' TotalCPU."""
    is_gathered = any(step.is_sampled for step in steps)
    ended = run.state == "resizing" or all(_has_ended(step, run, is_gathered) for step in steps)
    seconds = (run.end or 0) - (run.start or 0)
    cpu_time = _cpu_time(steps, total_cpu, most_cpu_time(run.resources, seconds))
    # The sum of only some steps would pass for the whole. Where nothing is gathered, all figures are 0.
    lasting = [step for step in steps if run.state == "resizing" or not _is_brief(step)]
    is_cpu_known = all(step.is_sampled or step.cpu_time for step in lasting) and (cpu_time or is_gathered)
    is_memory_known = all(is_memory(step.peak_memory) for step in lasting)
    sized = [step for step in steps if is_memory(step.peak_memory)]
    most_energy = _MOST_WATTS_OF_A_NODE * _node_time(run.resources, seconds)
    gpu_utilization, gpu_memory = _gpu_peaks(run, sized) if is_memory_known else (None, None)
    return replace(
        run,
        peak_node_memory=_peak_node_memory(sized) if is_memory_known else None,
        gpu_utilization_peak=gpu_utilization,
        gpu_memory_peak=gpu_memory,
        cpu_time=cpu_time if is_cpu_known else None,
        peak_memory=_peak_memory(sized, run.resources.get("memory")) if is_memory_known else None,
        energy=energy if energy and energy <= most_energy else None,
        steps_ended=ended,
    )


def most_cpu_time(held: Mapping[str, int], seconds: int) -> int:
    """What a job could use at most. It may use more CPUs than it holds, where Slurm does not confine it."""
    return _MOST_CPUS_OF_A_NODE * _node_time(held, seconds)


def is_memory(amount: int | None) -> bool:
    return amount is not None and amount < _MOST_BYTES and amount not in UNSET


def _node_time(held: Mapping[str, int], seconds: int) -> int:
    return (held.get("node") or held.get("cpu") or 1) * (seconds + _STEPS_OUTLAST_SECONDS)


def cpu_time_of_step(step: Step, most: int) -> float | None:
    """The larger of the step's two figures. One that is above `most` has wrapped around.

    Slurm 25.05.0 to 25.05.6 and 25.11.0 to 25.11.2 leave the TotalCPU of an srun step at 0.
    """
    if step.cpu_time is None or step.cpu_time > most:
        return None
    if step.sampled_cpu_time is None or step.sampled_cpu_time > most:
        return step.cpu_time or None
    return max(step.cpu_time, step.sampled_cpu_time)


def _cpu_time(steps: Sequence[Step], total: float | None, most: int) -> float | None:
    """Slurm's total, which is rounded only once, and what the steps' TotalCPU lack."""
    if total is None or total > most:
        return None
    for step in steps:
        if (spent := cpu_time_of_step(step, most)) is None:
            return None
        total += spent - (step.cpu_time or 0)
    return round(total, 3)


def _is_brief(step: Step) -> bool:
    return step.end is not None and step.end - (step.start or 0) <= _LAUNCH_SECONDS


def _has_ended(step: Step, run: Run, use_is_gathered: bool) -> bool:
    """slurmdbd gives a step that still runs the job's end, so only its lack of use tells it apart."""
    if step.is_sampled or step.end != run.end:
        return bool(step.end)
    return run.state in _ENDED_BY_ITSELF and not use_is_gathered


def _peak_node_memory(steps: Sequence[Step]) -> int | None:
    """The most that any one node can have had in use. Accounting has sums and tasks, and no nodes."""

    def on_fullest_node(step: Step) -> Step:
        if not (step.largest_task and step.tasks and step.nodes):
            return step
        most_tasks = max(1, step.tasks - step.nodes + 1)  # each other node has at least one
        return step._replace(peak_memory=min(step.peak_memory or 0, step.largest_task * most_tasks))

    if any(_LAUNCH_SECONDS < (step.end or 0) - (step.start or 0) <= _SAMPLE_SECONDS for step in steps):
        return None
    return _peak_memory([on_fullest_node(step) for step in steps], None)


def _gpu_peaks(run: Run, steps: Sequence[Step]) -> tuple[int | None, int | None]:
    """The utilization and the memory.

    Slurm records 0 for what it cannot measure: both figures without NVML or RSMI, and utilization on MIG.
    """
    holding = [step._replace(peak_memory=step.gpu_memory) for step in steps if is_memory(step.gpu_memory)]
    memory = _peak_memory(holding, None)
    utilization = max((s.gpu_utilization for s in steps if s.gpu_utilization is not None), default=None)
    if utilization == 0 and (not memory or any(map(_MIG_PROFILE.search, run.gpus))):
        return None, memory
    return (utilization if (utilization or 0) <= _MOST_GPU_PERCENT else None), memory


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
