"""What finished jobs used of what they held, from accounting."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Q

family = Family(
    "efficiency",
    "What finished runs used of what they held. Divide the rates of used and allocated.",
    "optional",
    history=True,
    steps=True,
)

RUNS = family.counter("slurm.efficiency.runs", "{run}", Q, "Finished runs read from accounting.")
CPU_USED = family.counter(
    "slurm.efficiency.cpu.used", "s", Q, "CPU time that finished runs used.", is_float=True
)
CPU_ALLOCATED = family.counter(
    "slurm.efficiency.cpu.allocated", "s", Q, "CPUs held times run time, for the runs whose use is known."
)
MEMORY_USED = family.counter(
    "slurm.efficiency.memory.used.byte_seconds",
    "",
    Q,
    "Peak memory of the steps that ran together, with page cache where Slurm counts it, times run time.",
    is_float=True,
)
MEMORY_ALLOCATED = family.counter(
    "slurm.efficiency.memory.allocated.byte_seconds",
    "",
    Q,
    "Memory held times run time, for the runs whose use is known.",
    is_float=True,
)


@family.reads("accounting", also=("jobs", "diag"))
def add_runs(context: FamilyContext) -> Iterator[Item]:
    counters = context.counters
    for run in context.changes.runs_accounted:
        if not (queue := context.settings.queue_of(run)):
            continue
        key = (queue, run.partition, run.qos)
        counters.add(RUNS, key, 1)
        if run.cpu_time is not None and run.elapsed:
            counters.add(CPU_USED, key, run.cpu_time)
            counters.add(CPU_ALLOCATED, key, run.resources.get("cpu", 0) * run.elapsed)
        if run.peak_memory is not None and "memory" in run.resources:
            # As floats: a terabyte for a year is beyond OTLP's integers.
            counters.add(MEMORY_USED, key, float(run.peak_memory * run.elapsed))
            counters.add(MEMORY_ALLOCATED, key, float(run.resources["memory"] * run.elapsed))
    # Where Slurm gathers no use, it is unknown, not 0.
    pairs = ((CPU_USED, CPU_ALLOCATED), (MEMORY_USED, MEMORY_ALLOCATED))
    known = [metric for pair in pairs if counters.has_grown(pair[1]) for metric in pair]
    yield from counters.offer(RUNS, *known)
