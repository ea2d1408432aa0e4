"""Each account's jobs, resources and longest wait: what it keeps when its detail is folded."""

from collections.abc import Iterator, Sequence

from otel_slurm.engine.cohorts import Cohort, by_queue
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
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
    yield by_queue([*context.pending, *context.running], _points)


def _points(queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
    waits: list[int] = []
    for cohort in cohorts:
        spec = cohort.spec
        yield COUNT, (queue, spec.state), cohort.tasks
        for resource in ("cpu", "memory", "gpu"):
            if resource in spec.resources:
                yield RESOURCES, (queue, spec.state, resource), spec.resources[resource] * cohort.tasks
        if spec.state == "pending" and spec.cause in ("capacity", "limit"):
            waits += cohort.waits()
    if waits:
        yield WAIT, (queue,), max(waits)
