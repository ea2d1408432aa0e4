"""How large and how old jobs are."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Point, Q
from otel_slurm.families.points import bucket_points, by_queue, statistic_points
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import Cohort, by_resource, resource_sizes, times_of
from otel_slurm.view.tally import ages_since, delays_until

family = Family("statistics", "Sizes and ages of jobs: exact, and weighted by array size.")

SIZE = family.gauge(
    "slurm.job.resource.size",
    "",
    (*Q, "state", "resource_type", "statistic"),
    "Resources of one pending or running job. Memory is in bytes.",
)
PENDING_AGE = family.gauge(
    "slurm.job.pending.age", "s", (*Q, "statistic"), "Time since pending jobs were submitted."
)
RUNNING_AGE = family.gauge(
    "slurm.job.running.age", "s", (*Q, "statistic"), "Time since running jobs started."
)
DELAY = family.gauge(
    "slurm.job.start.delay",
    "s",
    (*Q, "statistic"),
    "Time until the expected start, where Slurm has an estimate.",
)
PENDING_BUCKET = family.amount(
    "slurm.job.pending.age.bucket",
    "{job}",
    (*Q, "le"),
    "Pending jobs at most le seconds old now. Use histogram_quantile without rate.",
)
RUNNING_BUCKET = family.amount(
    "slurm.job.running.age.bucket",
    "{job}",
    (*Q, "le"),
    "Running jobs at most le seconds old now. Use histogram_quantile without rate.",
)
CLUSTER_AGE = family.gauge(
    "slurm.cluster.pending.age",
    "s",
    ("resource_type", "statistic"),
    "Time since pending jobs were submitted: all jobs (cpu) and GPU jobs (gpu).",
)
CLUSTER_DELAY = family.gauge(
    "slurm.cluster.start.delay",
    "s",
    ("resource_type", "statistic"),
    "Time until the expected start: all jobs (cpu) and GPU jobs (gpu).",
)

_AGES = {"pending": (PENDING_AGE, PENDING_BUCKET), "running": (RUNNING_AGE, RUNNING_BUCKET)}


@family.reads("jobs")
def describe_jobs(context: FamilyContext) -> Iterator[Item]:
    now = context.view.now
    for resource, pending in by_resource(context.view.pending):
        yield from statistic_points(CLUSTER_AGE, (resource,), ages_since(times_of(pending, "submit"), now))
        yield from statistic_points(CLUSTER_DELAY, (resource,), delays_until(times_of(pending, "start"), now))
    yield by_queue([*context.view.pending, *context.view.running], partial(_queue_points, now))


def _queue_points(now: int, queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
    groups = group_by(cohorts, attrgetter("pool", "priority_class", "state"))
    for (pool, priority_class, state), alike in groups.items():
        key = (queue, pool, priority_class)
        for resource, sizes in resource_sizes(alike).items():
            yield from statistic_points(SIZE, (*key, state, resource), sizes)
        age_metric, bucket_metric = _AGES[state]
        ages = ages_since(times_of(alike, "submit" if state == "pending" else "start"), now)
        yield from statistic_points(age_metric, key, ages)
        yield from bucket_points(bucket_metric, key, ages)
        if state == "pending":
            yield from statistic_points(DELAY, key, delays_until(times_of(alike, "start"), now))
