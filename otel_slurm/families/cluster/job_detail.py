"""Series for each running job."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point, Q
from otel_slurm.model.jobs import Job
from otel_slurm.view.cohorts import Cohort

family = Family(
    "job_detail",
    "About five series for each running job, new ones with every job.",
    "optional",
    user_names=True,
)

_JOB = ("job_id", *Q, "user")

ELAPSED = family.gauge("slurm.job.detail.elapsed", "s", _JOB, "How long the job has run.")
TIME_LIMIT = family.gauge(
    "slurm.job.detail.time.limit", "s", _JOB, "The job's time limit; absent if unlimited."
)
RESOURCES = family.amount(
    "slurm.job.detail.resource.amount",
    "",
    (*_JOB, "resource_type"),
    "What the job holds. Memory is in bytes.",
)


@family.reads("jobs")
def describe_jobs(context: FamilyContext) -> Iterator[Item]:
    jobs = {str(job.id): (cohort, job) for cohort in context.view.running for job in cohort.jobs}
    yield Foldable(jobs, _points, lambda member: member[0].spec.resources.get("cpu", 0))


def _points(job_id: str, member: tuple[Cohort, Job]) -> Iterator[Point]:
    cohort, job = member
    key = (job_id, cohort.queue, cohort.pool, cohort.priority_class, job.spec.user)
    for metric, value in ((ELAPSED, job.elapsed), (TIME_LIMIT, job.spec.time_limit)):
        if value is not None:
            yield metric, key, value
    for resource, amount in job.spec.resources.items():
        yield RESOURCES, (*key, resource), amount
