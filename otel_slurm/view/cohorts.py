"""Alike jobs, taken together, and the sums over them. They are made anew in each reading.

A family groups `context.view.cohorts` by its attributes, and gives each group to one of the sums here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.support.grouping import group_by, joined
from otel_slurm.view.tally import Tally


class Cohort(Struct, frozen=True, eq=False, gc=False):
    """The job records that share one JobSpec."""

    spec: JobSpec  # as it would be in `pool`
    jobs: Sequence[Job]
    tasks: int  # how many jobs they are, with each task of an array as one
    queue: str
    pool: str  # the first of `pools`
    pools: tuple[str, ...]
    priority_class: str
    state: str


def cohorts_of(jobs: Iterable[Job], settings: ClusterSettings) -> list[Cohort]:
    """Groups the jobs, without those that are excluded."""
    cohorts = []
    for spec, alike in group_by(jobs, attrgetter("spec")).items():
        if place := settings.place_of(spec):
            queue, pools = place
            tasks = sum([job.tasks for job in alike])
            spec = spec.in_pool(pools[0])
            cohorts.append(Cohort(spec, alike, tasks, queue, pools[0], pools, spec.qos[0], spec.state))
    return cohorts


def by_pool(cohorts: Iterable[Cohort]) -> Mapping[str, Sequence[Cohort]]:
    """Each cohort under every pool that it may run in, with what it would need there."""
    groups: dict[str, list[Cohort]] = defaultdict(list)
    for cohort in cohorts:
        groups[cohort.pool].append(cohort)
        for pool in cohort.pools[1:]:
            groups[pool].append(replace(cohort, pool=pool, spec=cohort.jobs[0].spec.in_pool(pool)))
    return dict(groups)


def by_resource(cohorts: Sequence[Cohort]) -> tuple[tuple[str, Sequence[Cohort]], ...]:
    """Gives all the cohorts under `cpu`, and those with a GPU under `gpu` too."""
    return ("cpu", cohorts), ("gpu", [cohort for cohort in cohorts if cohort.spec.gpus])


def jobs_in(cohorts: Iterable[Cohort]) -> int:
    return sum([cohort.tasks for cohort in cohorts])


def resource_sizes(cohorts: Iterable[Cohort]) -> dict[str, Tally]:
    """For each resource, how much of it the jobs that have it ask for or hold."""
    sizes: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for cohort in cohorts:
        for resource, amount in cohort.spec.resources.items():
            sizes[resource][amount] += cohort.tasks
    return dict(sizes)


def gpus_by_type(cohorts: Iterable[Cohort]) -> dict[str, int]:
    gpus: dict[str, int] = defaultdict(int)
    for cohort in cohorts:
        for gpu_type, count in cohort.spec.gpus.items():
            gpus[gpu_type] += count * cohort.tasks
    return dict(gpus)


def times_of(
    cohorts: Sequence[Cohort], field: Literal["submit", "eligible", "start"], per_record: bool = False
) -> Tally:
    """Each known time of this kind, and how many jobs have it. With `per_record`, a pending array is one."""
    time_of = attrgetter(field)
    jobs = joined([cohort.jobs for cohort in cohorts])
    times = Counter(map(time_of, jobs))
    if not per_record and jobs_in(cohorts) != len(jobs):
        for job in joined([cohort.jobs for cohort in cohorts if cohort.tasks != len(cohort.jobs)]):
            times[time_of(job)] += job.tasks - 1
    del times[None]
    return times


def count_shapes(pending: Iterable[Cohort]) -> int:
    """Counts the different requests of pending jobs.

    Equal requests of two queues count twice, so that folding queues together keeps the sum.
    """

    def shape(cohort: Cohort) -> int:
        spec = cohort.spec
        amounts = frozenset(spec.resources.items()), frozenset(spec.gpus.items())
        return hash((cohort.queue, cohort.pools, spec.qos, amounts, spec.constraints, spec.reservation))

    return len(set(map(shape, pending)))
