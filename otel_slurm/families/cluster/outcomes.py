"""What became of jobs: how long they waited and ran, and how they ended."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Item, Q

family = Family("outcomes", "Endings, requeues, waits and run times, from the history of runs.", history=True)

_BOUNDS = (10, 60, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800)

ENDINGS = family.counter("slurm.job.endings", "{job}", (*Q, "state"), "Jobs that ended, by their last state.")
REQUEUES = family.counter(
    "slurm.job.requeues",
    "{job}",
    Q,
    "Times a job went back to pending, as after preemption or a node's failure.",
)
WAIT = family.histogram(
    "slurm.job.wait.duration",
    ("pool", "priority_class"),
    _BOUNDS,
    "From eligible to started, when a job starts.",
)
RUN = family.histogram(
    "slurm.job.run.duration",
    ("pool", "priority_class", "state"),
    _BOUNDS,
    "How long a job ran, without time suspended, when it ends.",
)


@family.reads(also=("jobs", "accounting", "diag"))
def count_outcomes(context: FamilyContext) -> Iterator[Item]:
    counters, changes = context.counters, context.changes
    for run, times in changes.requeues:
        if queue := context.settings.queue_of(run):
            counters.add(REQUEUES, (queue, run.partition, run.qos), times)
    for run in changes.runs_started:
        if run.start and run.eligible:
            counters.observe(WAIT, (run.partition, run.qos), max(0, run.start - run.eligible))
    for run in changes.jobs_finished:
        if run.state and (queue := context.settings.queue_of(run)):
            counters.add(ENDINGS, (queue, run.partition, run.qos, run.state), run.tasks)
            if run.start:
                counters.observe(RUN, (run.partition, run.qos, run.state), run.elapsed)
    if changes.known:
        yield from counters.offer(ENDINGS, REQUEUES, WAIT, RUN)
