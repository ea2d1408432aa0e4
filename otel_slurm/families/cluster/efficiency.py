"""What finished jobs used of what they held, from accounting."""

from collections.abc import Iterator

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Item, MetricSpec, Q

family = Family(
    "efficiency",
    "What finished runs used of what they held. Divide the rates of used and allocated.",
    "optional",
)

RUNS = family.event_counter("slurm.efficiency.runs", "{run}", Q, "Finished runs read from accounting.")
CPU_USED = family.event_counter("slurm.efficiency.cpu.used", "s", Q, "CPU time that finished runs used.")
CPU_ALLOCATED = family.event_counter(
    "slurm.efficiency.cpu.allocated", "s", Q, "CPUs held times run time, for the runs whose use is known."
)
MEMORY_USED = family.event_counter(
    "slurm.efficiency.memory.used.byte_seconds", "", Q, "Peak memory of the largest step times run time."
)
MEMORY_ALLOCATED = family.event_counter(
    "slurm.efficiency.memory.allocated.byte_seconds",
    "",
    Q,
    "Memory held times run time, for the runs whose use is known.",
)


class _Measured(set[MetricSpec]):
    """The counters that any run has added to. Where Slurm gathers no use, the others are unknown, not 0."""


@family.reads("accounting", also=("diag",))
def add_runs(context: FamilyContext) -> Iterator[Item]:
    counters, settings = context.counters, context.settings
    measured = context.remembered(_Measured)
    for run in context.snapshot.accounting:
        queue = settings.queue(run.account, run.partition, run.user)
        if settings.excludes_pool(run.partition) or settings.excludes_queue(queue):
            continue
        key = counters.place((queue, run.partition, run.qos), *family.metrics)
        counters.add(RUNS, key, 1)
        if run.cpu_time is not None and run.elapsed:
            counters.add(CPU_USED, key, run.cpu_time)
            counters.add(CPU_ALLOCATED, key, run.cpus * run.elapsed)
            measured |= {CPU_USED, CPU_ALLOCATED}
        if run.peak_memory is not None and run.memory is not None:
            # As floats: a terabyte for a year is beyond OTLP's integers.
            counters.add(MEMORY_USED, key, float(run.peak_memory * run.elapsed))
            counters.add(MEMORY_ALLOCATED, key, float(run.memory * run.elapsed))
            measured |= {MEMORY_USED, MEMORY_ALLOCATED}
    yield from counters.points(*(metric for metric in family.metrics if metric is RUNS or metric in measured))
