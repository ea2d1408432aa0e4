"""Advice for a run that hit a limit, or that asked for far more than it used."""

from collections.abc import Iterator

from otel_slurm.explain import words
from otel_slurm.explain.report import RunReport
from otel_slurm.support.units import MIB

# A shorter run is mostly start-up, and Slurm samples its memory only a few times.
_SHORTEST_JUDGED = 300
_LITTLE_USE = 0.25
_LITTLE_OF_TIME = 0.1
_NEARLY_ALL = 0.95
_MEMORY_WORTH_SAVING = 2048 * MIB
_TIME_WORTH_SAVING = 3600


def advise(run: RunReport) -> Iterator[str]:
    yield from _about_limits(run)
    # A run that failed or was stopped may not have reached its real work.
    if run.state in ("completed", "timeout", "running") and (run.elapsed or 0) >= _SHORTEST_JUDGED:
        yield from _about_cpus(run)
        if run.state != "running":
            yield from _about_memory(run)
    if run.state == "completed":
        yield from _about_time(run)


def cpu_share(run: RunReport) -> float | None:
    """Of the CPU time that the run held, the share that it used."""
    held = run.resources.get("cpu", 0) * (run.elapsed or 0)
    return run.cpu_time / held if held and run.cpu_time is not None else None


def memory_share(run: RunReport) -> float | None:
    held = run.resources.get("memory")
    used = run.memory if run.state == "running" else run.peak_memory
    return used / held if held and used is not None else None


def _about_limits(run: RunReport) -> Iterator[str]:
    if run.state == "timeout":
        limit = f" of {words.duration(run.time_limit)}" if run.time_limit else ""
        yield f"It hit its time limit{limit}. Ask for more with --time, or save checkpoints."
    if run.state == "out_of_memory":
        held = f" the {words.size(run.resources['memory'])}" if "memory" in run.resources else " what"
        yield f"It needed more memory than{held} it held. Ask for more with --mem."
    elif (memory_share(run) or 0) >= _NEARLY_ALL and run.state != "completed":
        yield "It used nearly all its memory, or more. Ask for more with --mem."
    if run.state == "node_fail":
        yield "A node failed under it, which is not the job's fault."


def _about_cpus(run: RunReport) -> Iterator[str]:
    share, cpus = cpu_share(run), run.resources.get("cpu", 0)
    if share is not None and share < _LITTLE_USE and cpus > 1:
        yield (
            f"On average it kept {share * cpus:.1f} of its {cpus} CPUs busy. "
            "Ask for fewer, or check that it runs in parallel."
        )


def _about_memory(run: RunReport) -> Iterator[str]:
    if run.peak_memory is None or not (held := run.resources.get("memory")):
        return
    if run.peak_memory < _LITTLE_USE * held and held - run.peak_memory >= _MEMORY_WORTH_SAVING:
        yield (
            f"It used at most {words.size(run.peak_memory)} of its {words.size(held)} of memory. "
            "Ask for less with --mem, and it may start sooner."
        )


def _about_time(run: RunReport) -> Iterator[str]:
    if run.elapsed is None or not run.time_limit:
        return
    if run.elapsed < _LITTLE_OF_TIME * run.time_limit and run.time_limit - run.elapsed >= _TIME_WORTH_SAVING:
        yield (
            f"It needed {words.duration(run.elapsed)} of its time limit of {words.duration(run.time_limit)}. "
            "Ask for less with --time, and it may start sooner."
        )
