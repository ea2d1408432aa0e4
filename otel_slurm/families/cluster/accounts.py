"""Each account's jobs, resources and longest wait: what it keeps when its detail is folded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Point
from otel_slurm.families.points import by_queue
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import Cohort, jobs_in, resource_sizes, times_of
from otel_slurm.view.tally import weighted_sum

family = Family(
    "accounts",
    "Totals for each account. They are kept when max_series forces the detail to be folded.",
    per_account=True,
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
    "The account's longest current wait since eligible, among jobs waiting for capacity or a limit.",
)


@family.reads("jobs")
def sum_accounts(context: FamilyContext) -> Iterator[Item]:
    def points(queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
        for state, alike in group_by(cohorts, attrgetter("state")).items():
            yield COUNT, (queue, state), jobs_in(alike)
            for resource, sizes in resource_sizes(alike).items():
                if resource in ("cpu", "memory", "gpu"):
                    yield RESOURCES, (queue, state, resource), weighted_sum(sizes)
        eligible = times_of([cohort for cohort in cohorts if cohort.spec.waits_for_room], "eligible")
        if eligible and min(eligible) <= context.view.now:
            yield WAIT, (queue,), context.view.now - min(eligible)

    yield replace(by_queue([*context.view.pending, *context.view.running], points), of_accounts=True)
