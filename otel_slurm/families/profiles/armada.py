"""The 24 metrics of Armada's scheduler, for a Slurm cluster."""

from collections.abc import Callable, Iterator, Sequence

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import DeclaredMetric, Foldable, Item, Key, Point
from otel_slurm.families.cluster.usage import JobUsage, usage_by_queue
from otel_slurm.families.points import bucket_points, by_queue
from otel_slurm.model.jobs import Job
from otel_slurm.model.node_states import is_available
from otel_slurm.support.grouping import group_by, joined
from otel_slurm.view.cohorts import Cohort, by_pool, count_shapes, jobs_in, resource_sizes, times_of
from otel_slurm.view.tally import Tally, ages_since, summary, weighted_sum

family = Family("armada", "The names and labels of Armada's scheduler metrics.", "profile")

_Q = ("queue", "queueName")
_P = (*_Q, "pool", "priorityClass")
_R = (*_P, "resourceType")
_CAPACITY = ("pool", "resourceType", "nodeType")
# The states in which a job has nodes, as the phase of a pod.
_PHASES = {
    "configuring": "Pending",
    "running": "Running",
    "suspended": "Suspended",
    "completing": "Completing",
}


class _Spread:
    """The _min, _max and _median of one quantity."""

    def __init__(self, name: str, labels: Sequence[str], what: str) -> None:
        self._metrics = {
            statistic: family.gauge(f"armada_{name}_{statistic}", "", labels, f"{what}: {statistic}.")
            for statistic in ("min", "max", "median")
        }

    def points(self, key: Key, tally: Tally) -> Iterator[Point]:
        if found := summary(tally):
            yield from (
                (metric, key, getattr(found, statistic)) for statistic, metric in self._metrics.items()
            )


class _Ages(_Spread):
    """The spread of jobs' ages, and their histogram. Its counts can fall, so its parts are gauges."""

    def __init__(self, name: str, what: str) -> None:
        super().__init__(name, _P, what)
        self._bucket = family.amount(f"armada_{name}_bucket", "", (*_P, "le"), f"{what}: jobs up to le.")
        self._sum = family.amount(f"armada_{name}_sum", "", _P, f"{what}: sum.")
        self._count = family.amount(f"armada_{name}_count", "", _P, f"{what}: jobs.")

    def points(self, key: Key, tally: Tally) -> Iterator[Point]:
        if tally:
            yield from super().points(key, tally)
            yield from bucket_points(self._bucket, key, tally)
            yield self._sum, key, weighted_sum(tally)
            yield self._count, key, sum(tally.values())


def _amount(name: str, labels: Sequence[str], description: str) -> DeclaredMetric:
    return family.amount(f"armada_{name}", "", labels, description)


SIZE = _amount("queue_size", _Q, "Pending jobs, each once.")
KEYS = _amount("queue_distinct_scheduling_keys", _Q, "Distinct pending requests.")
PRIORITY = family.gauge("armada_queue_priority", "", _Q, "1 / NormShares: higher means a smaller share.")
QUEUED = _amount("queue_resource_queued", _R, "What pending jobs ask for, in every pool they may run in.")
QUEUED_COUNT = _amount("queue_resource_queued_count", _R, "Pending jobs that ask for the resource.")
QUEUED_SPREAD = _Spread("queue_resource_queued", _R, "What one pending job asks for")
QUEUED_AGES = _Ages("job_queued_seconds", "Seconds since pending jobs were submitted")
RUN_AGES = _Ages("job_run_time_seconds", "Seconds since running and configuring jobs started")
ALLOCATED = _amount("queue_resource_allocated", (*_R, "nodeType"), "What jobs that have nodes hold.")
ALLOCATED_SPREAD = _Spread("queue_resource_allocated", _R, "What one job that has nodes holds")
USED = _amount("queue_resource_used", (*_Q, *_CAPACITY), "Measured use. Needs the usage family.")
LEASED = _amount(
    "queue_leased_pod_count", (*_Q, "pool", "phase", "nodeType"), "Jobs that have nodes, by phase."
)
CAPACITY = _amount("cluster_capacity", _CAPACITY, "Configured resources of all the pool's nodes.")
AVAILABLE = _amount(
    "cluster_available_capacity", _CAPACITY, "What the pool's schedulable nodes offer to jobs, in use or not."
)


def _node_type_finder(context: FamilyContext) -> Callable[[Job], str]:
    """Makes a function that gives a job's node type, which is that of its first node."""
    types = {node.name: context.settings.node_type(node.features) for node in context.view.nodes}
    if set(types.values()) <= {"default"}:
        return lambda _: "default"
    return lambda job: types.get(job.first_node, "default")


def _queue_shares(context: FamilyContext) -> dict[str, float | None]:
    """Each queue's share. Only accounts have shares, so there are none where a queue is something else."""
    shares = context.view.account_shares if context.settings.queue_field == "account" else {}
    return {account: share.share for account, share in shares.items() if account != "root"}


@family.reads("jobs", also=("nodes", "shares"))
def describe_queues(context: FamilyContext) -> Iterator[Item]:
    node_type, now = _node_type_finder(context), context.view.now

    def points(queue: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
        yield from _queued_points(queue, [c for c in cohorts if c.spec.state == "pending"], now)
        yield from _leased_points(queue, [c for c in cohorts if c.spec.state in _PHASES], node_type, now)

    idle: dict[str, Sequence[Cohort]] = {queue: [] for queue in _queue_shares(context)}
    foldable = by_queue((cohort for cohort in context.view.cohorts if not cohort.spec.finished), points)
    yield Foldable({**idle, **foldable.members}, points, foldable.size, joined)


def _queued_points(queue: str, pending: Sequence[Cohort], now: int) -> Iterator[Point]:
    yield SIZE, (queue, queue), jobs_in(pending)
    yield KEYS, (queue, queue), count_shapes(pending)
    in_pools = joined(by_pool(pending).values())
    for key, cohorts in group_by(in_pools, lambda c: (queue, queue, c.pool, c.priority_class)).items():
        yield from QUEUED_AGES.points(key, ages_since(times_of(cohorts, "submit"), now))
        for resource, sizes in resource_sizes(cohorts).items():
            yield QUEUED, (*key, resource), weighted_sum(sizes)
            yield QUEUED_COUNT, (*key, resource), sum(sizes.values())
            yield from QUEUED_SPREAD.points((*key, resource), sizes)


def _leased_points(
    queue: str, leased: Sequence[Cohort], node_type: Callable[[Job], str], now: int
) -> Iterator[Point]:
    for key, cohorts in group_by(
        leased, lambda cohort: (queue, queue, cohort.pool, cohort.priority_class)
    ).items():
        started = [cohort for cohort in cohorts if cohort.spec.state in ("running", "configuring")]
        yield from RUN_AGES.points(key, ages_since(times_of(started, "start"), now))
        for resource, sizes in resource_sizes(cohorts).items():
            yield from ALLOCATED_SPREAD.points((*key, resource), sizes)
        for cohort in cohorts:
            for kind, jobs in group_by(cohort.jobs, node_type).items():
                yield LEASED, (queue, queue, cohort.pool, _PHASES[cohort.spec.state], kind), len(jobs)
                for resource, amount in cohort.spec.resources.items():
                    yield ALLOCATED, (*key, resource, kind), amount * len(jobs)


@family.reads("shares", gives=[PRIORITY])
def describe_priorities(context: FamilyContext) -> Iterator[Item]:
    shares = {queue: share for queue, share in _queue_shares(context).items() if share}
    yield Foldable(shares, lambda queue, share: [(PRIORITY, (queue, queue), 1 / share)], float)


@family.reads("usage", "jobs", turn_on=False, gives=[USED])
def measure_usage(context: FamilyContext) -> Iterator[Item]:
    node_type = _node_type_finder(context)

    def points(queue: str, jobs: Sequence[JobUsage]) -> Iterator[Point]:
        for cohort, job, amounts in jobs:
            for resource, amount in amounts.items():
                yield USED, (queue, queue, cohort.pool, resource, node_type(job)), amount

    yield usage_by_queue(context, points)


@family.reads("nodes", also=("partitions",), gives=[CAPACITY, AVAILABLE])
def measure_capacity(context: FamilyContext) -> Iterator[Point]:
    for node, count in context.view.alike_nodes:
        node_type = context.settings.node_type(node.features)
        for resource, total, for_system in (
            ("nodes", 1, 0),
            ("cpu", node.cpus, node.system_cpus),
            ("memory", node.memory, node.system_memory),
            *((gres.name, gres.total, 0) for gres in node.gres),
        ):
            for pool in node.partitions:
                yield CAPACITY, (pool, resource, node_type), total * count
                available = is_available(node) and not context.view.access.is_closed(pool)
                yield AVAILABLE, (pool, resource, node_type), (total - for_system) * count * available
