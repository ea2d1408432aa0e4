"""Resource-seconds: what runs hold, times how long they run."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Key
from otel_slurm.families.resource_time import add_resource_time, count_resource_time, resource_time
from otel_slurm.history.changes import Consumption
from otel_slurm.model.runs import Run

family = Family(
    "consumption",
    "CPU-seconds, GPU-seconds and the like, without time suspended. Memory is in byte-seconds.",
    history=True,
    per_account=True,
)

BY_QUEUE = family.counter(
    "slurm.queue.resource.time",
    "s",
    ("queue", "resource_type"),
    "What the account's jobs have held. It grows while they run, and equals sacct once they have ended.",
    needs_two_readings=True,
)
BY_POOL = family.counter(
    "slurm.pool.resource.time",
    "s",
    ("pool", "priority_class", "resource_type"),
    "The same, by the partition that each job ran in, so these can be added up.",
    needs_two_readings=True,
)
BY_OUTCOME = family.counter(
    "slurm.job.outcome.time",
    "s",
    ("pool", "state", "resource_type"),
    "Whole runs, when they end, by how they ended: what node failures, preemption and timeouts cost.",
    needs_two_readings=True,
)


@family.reads(also=("jobs", "accounting", "diag"))
def count_consumption(context: FamilyContext) -> Iterator[Item]:
    counters, settings, changes = context.counters, context.settings, context.changes
    held = resource_time(changes.consumed, settings, lambda run, queue: (queue, run.partition, run.qos))
    add_resource_time(counters, BY_QUEUE, held, lambda key: key[:1])
    add_resource_time(counters, BY_POOL, held, lambda key: key[1:])
    whole_runs = (Consumption(run, run.elapsed) for run in changes.runs_ended if run.state)
    count_resource_time(counters, BY_OUTCOME, whole_runs, settings, _outcome)
    if changes.known:
        yield from counters.offer(BY_QUEUE, of_accounts=True)
        yield from counters.offer(BY_POOL, BY_OUTCOME)


def _outcome(run: Run, queue: str) -> Key:
    if run.cron and run.state == "requeued":  # that is how Slurm schedules its next run
        return run.partition, "failed" if run.exit_code or run.signal else "completed"
    return run.partition, str(run.state)
