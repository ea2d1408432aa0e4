"""Each account's jobs, resources and longest wait: what it keeps when its detail is folded."""

from collections.abc import Iterator
from dataclasses import replace

from otel_slurm.engine.cohorts import Cohort
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.job_tallies import Entry, Tallies, breakdown, sum_points
from otel_slurm.engine.spec import Item, Point

family = Family(
    "accounts", "Each account's totals, which outlast its detail in the series budget.", per_account=True
)

COUNT = family.amount(
    "slurm.queue.job.count", "{job}", ("queue", "state"), "The account's pending and running jobs."
)
RESOURCES = family.amount(
    "slurm.queue.resource.amount",
    "",
    ("queue", "state", "resource_type"),
    "CPUs, bytes of memory and GPUs that its pending jobs ask for, and that its running jobs hold.",
)
WAIT = family.gauge(
    "slurm.queue.wait.age",
    "s",
    ("queue",),
    "The longest that one of its jobs that wait for capacity or a limit has been eligible.",
)


@family.reads("jobs")
def sum_accounts(context: FamilyContext) -> Iterator[Item]:
    def points(queue: str, tallies: Tallies) -> Iterator[Point]:
        sums = dict(tallies)
        eligible_times = sums.pop(WAIT, None)
        if eligible_times and (earliest := min(eligible_times)) <= context.now:
            yield WAIT, (queue,), context.now - earliest
        yield from sum_points(queue, sums)

    yield replace(breakdown(context.tallied(_jobs_by_queue), points, COUNT), of_accounts=True)


def _jobs_by_queue(cohort: Cohort) -> Iterator[Entry]:
    spec, queue = cohort.spec, cohort.queue
    if spec.state not in ("pending", "running"):
        return
    yield queue, COUNT, (spec.state,), cohort.tasks
    for resource in ("cpu", "memory", "gpu"):
        if resource in spec.resources:
            yield queue, RESOURCES, (spec.state, resource), spec.resources[resource] * cohort.tasks
    if spec.waits_for_room:
        for time, jobs in cohort.times("eligible"):
            yield queue, WAIT, time, jobs
