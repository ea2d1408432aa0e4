"""How large and how old jobs are."""

from collections.abc import Iterator
from functools import partial

from otel_slurm.engine.cohorts import Cohort, resource_kinds
from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.job_tallies import Entry, Tallies, breakdown
from otel_slurm.engine.spec import Item, Point, Q
from otel_slurm.engine.tally import ages_since, bucket_points, delays_until, statistic_points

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

_BUCKETS = {PENDING_AGE: PENDING_BUCKET, RUNNING_AGE: RUNNING_BUCKET}
_JOBS = (None, ())  # the tally that ranks the queues. The others are named by a metric and its attributes


@family.reads("jobs")
def describe_jobs(context: FamilyContext) -> Iterator[Item]:
    for resource, tallies in context.tallied(_times_by_resource).items():
        yield from _points(context.now, resource, tallies)
    yield breakdown(context.tallied(_sizes_and_times_by_queue), partial(_points, context.now), _JOBS)


def _times_by_resource(cohort: Cohort) -> Iterator[Entry]:
    if cohort.spec.state != "pending":
        return
    for resource in resource_kinds(cohort):
        for time, jobs in cohort.times("submit"):
            yield resource, (CLUSTER_AGE, ()), time, jobs
        for time, jobs in cohort.times("start"):
            yield resource, (CLUSTER_DELAY, ()), time, jobs


def _sizes_and_times_by_queue(cohort: Cohort) -> Iterator[Entry]:
    state, queue, key = cohort.spec.state, cohort.queue, (cohort.pool, cohort.priority_class)
    if state not in ("pending", "running"):
        return
    yield queue, _JOBS, (), cohort.tasks
    for resource, amount in cohort.spec.resources.items():
        yield queue, (SIZE, (*key, state, resource)), amount, cohort.tasks
    for time, jobs in cohort.times("start"):
        yield queue, (RUNNING_AGE if state == "running" else DELAY, key), time, jobs
    if state == "pending":
        for time, jobs in cohort.times("submit"):
            yield queue, (PENDING_AGE, key), time, jobs


def _points(now: int, owner: str, tallies: Tallies) -> Iterator[Point]:
    for (metric, attributes), tally in tallies.items():
        key = (owner, *attributes)
        if metric is SIZE:
            yield from statistic_points(metric, key, tally)
        elif metric in (DELAY, CLUSTER_DELAY):
            yield from statistic_points(metric, key, delays_until(tally, now))
        elif metric:
            ages = ages_since(tally, now)
            yield from statistic_points(metric, key, ages)
            if metric in _BUCKETS:
                yield from bucket_points(_BUCKETS[metric], key, ages)
