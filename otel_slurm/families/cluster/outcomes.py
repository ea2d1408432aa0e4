"""What became of jobs, from one reading to the next. It needs no accounting and no further query."""

from collections.abc import Iterator

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Item, Key, Q
from otel_slurm.model.jobs import JobSpec

family = Family("outcomes", "Endings, requeues, waits and run times, from successive readings.", history=True)

_BOUNDS = (10, 60, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800)

ENDINGS = family.event_counter(
    "slurm.job.endings", "{job}", (*Q, "state"), "Jobs that ended, by their last state."
)
REQUEUES = family.event_counter(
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


@family.reads("jobs")
def count_outcomes(context: FamilyContext) -> Iterator[Item]:
    counters, changes = context.counters, context.changes

    def key_of(spec: JobSpec) -> Key | None:
        place = context.settings.place_of(spec)
        return (place[0], place[1][0], spec.qos[0]) if place else None

    for requeue in changes.requeues:
        if key := key_of(requeue.spec):
            counters.add(REQUEUES, key, requeue.times)
    for start in changes.starts:
        if key := key_of(start.spec):
            counters.observe(WAIT, key[1:], start.wait)
    for ending in changes.endings:
        if key := key_of(ending.spec):
            counters.add(ENDINGS, (*key, ending.state), ending.tasks)
            if ending.elapsed is not None:
                counters.observe(RUN, (*key[1:], ending.state), ending.elapsed)
    yield from counters.points(ENDINGS, REQUEUES, WAIT, RUN)
