"""Advice for a run that hit a limit, or that asked for far more than it used."""

from collections.abc import Iterator

from otel_slurm.explain.report import RunReport
from otel_slurm.model import words
from otel_slurm.support.units import MIB

# A shorter run is mostly start-up, and Slurm samples its memory only a few times.
_SHORTEST_JUDGED = 300
_LITTLE_USE = 0.25
_LITTLE_OF_TIME = 0.1
_NEARLY_ALL = 0.95
_MEMORY_WORTH_SAVING = 2048 * MIB
_TIME_WORTH_SAVING = 3600
_HEADROOM = 1.5  # Slurm samples memory, and may miss a short peak
_MEMORY_STEP = 256 * MIB
_MEMORY_OPTIONS = {"node": "--mem", "cpu": "--mem-per-cpu", "gpu": "--mem-per-gpu"}


def advise(run: RunReport) -> Iterator[str]:
    yield from _about_limits(run)
    # A run that failed or was stopped may not have reached its real work.
    if run.state in ("completed", "timeout", "running") and (run.elapsed or 0) >= _SHORTEST_JUDGED:
        yield from _about_gpus(run)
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


def gpus_held(run: RunReport) -> int:
    return sum(number for name, number in run.resources.items() if name.partition(":")[0] == "gpu")


def _about_limits(run: RunReport) -> Iterator[str]:
    if run.state == "timeout":
        limit = f" of {words.duration(run.time_limit)}" if run.time_limit else ""
        yield f"It hit its time limit{limit}. Ask for more with --time, or save checkpoints."
    option = _MEMORY_OPTIONS.get(run.memory_per or "", "--mem, or the option for memory that it has")
    # A job that was killed never showed how much it needs, so no amount is named.
    if run.state == "out_of_memory":
        held = f" the {words.size(run.resources['memory'])}" if "memory" in run.resources else " what"
        yield f"It needed more memory than{held} it held. Ask for more with {option}."
    elif run.state != "completed" and _filled_its_memory(run):
        yield f"It used nearly all its memory, even without page cache. Ask for more with {option}."


def _filled_its_memory(run: RunReport) -> bool:
    """Slurm's own figure may be mostly page cache, which fills whatever a job is given."""
    held, nodes = run.resources.get("memory"), run.resources.get("node", 1)
    return bool(held and (run.memory_without_cache or 0) >= _NEARLY_ALL * held / nodes)


def _about_gpus(run: RunReport) -> Iterator[str]:
    held = gpus_held(run)
    idle = [f"{gpu.uuid} on {gpu.node}" for gpu in run.gpus if gpu.idle]
    # Slurm's samples are far apart, so the node agents have the last word.
    if len(idle) >= held > 0 or (run.gpu_utilization_peak == 0 and not run.gpus):
        yield (
            f"It left its {'GPU' if held <= 1 else f'{held} GPUs'} idle. "
            "Check that the program is built and set up to use a GPU, or ask for none."
        )
    elif idle:
        yield (
            f"It left {len(idle)} of its {held} GPUs idle: {words.listed(idle)}. "
            "Ask for fewer, or check that it spreads its work over them."
        )
    elif run.gpu_utilization is not None and run.gpu_utilization < _LITTLE_USE and _is_well_measured(run):
        yield (
            f"Its GPUs were busy {run.gpu_utilization:.0%} of the time. "
            "Check whether they wait for data or for the CPUs."
        )


def _is_well_measured(run: RunReport) -> bool:
    return 2 * sum(gpu.measured for gpu in run.gpus) >= gpus_held(run) * (run.elapsed or 0)


def _about_cpus(run: RunReport) -> Iterator[str]:
    share, cpus = cpu_share(run), run.resources.get("cpu", 0)
    if share is not None and share < _LITTLE_USE and cpus > 1:
        yield (
            f"On average it kept {share * cpus:.1f} of its {cpus} CPUs busy. "
            "Ask for fewer, or check that it runs in parallel."
        )


def _about_memory(run: RunReport) -> Iterator[str]:
    """The amount is always for --mem: less for each CPU or GPU could starve one step, or one small node."""
    if not (run.peak_node_memory and (held := run.resources.get("memory"))):
        return
    peak, nodes = max(run.peak_node_memory, run.memory_without_cache or 0), run.resources.get("node", 1)
    advised = -(-int(peak * _HEADROOM) // _MEMORY_STEP) * _MEMORY_STEP
    if peak * nodes < _LITTLE_USE * held and held - advised * nodes >= _MEMORY_WORTH_SAVING:
        if nodes == 1:
            used = f"It used at most {words.size(peak)} of its {words.size(held)} of memory"
        else:
            used = (
                f"No node used more than {words.size(peak)} of memory, of {words.size(held)} on {nodes} nodes"
            )
        instead = (
            f" in place of {_MEMORY_OPTIONS[run.memory_per]}" if run.memory_per in ("cpu", "gpu") else ""
        )
        yield f"{used}. Ask for less with --mem={advised // MIB}M{instead}, and it may start sooner."


def _about_time(run: RunReport) -> Iterator[str]:
    if run.elapsed is None or not run.time_limit:
        return
    if run.elapsed < _LITTLE_OF_TIME * run.time_limit and run.time_limit - run.elapsed >= _TIME_WORTH_SAVING:
        yield (
            f"It needed {words.duration(run.elapsed)} of its time limit of {words.duration(run.time_limit)}. "
            "Ask for less with --time, and it may start sooner."
        )
