"""A cluster at a glance: its capacity, who runs, who waits, and which nodes are out of service."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from otel_slurm.engine.series import DeclaredMetric, Key, summed
from otel_slurm.families.cluster import capacity
from otel_slurm.families.cluster.faults import LONGEST_REASON
from otel_slurm.model.names import ANY
from otel_slurm.model.node_states import FAULT_STATES, node_state
from otel_slurm.model.nodes import Node
from otel_slurm.model.snapshot import SourceName
from otel_slurm.overview.records import (
    Census,
    ClusterOverview,
    Fault,
    GpuType,
    LargestJob,
    Load,
    Pool,
    Running,
    States,
    Waiting,
)
from otel_slurm.overview.rows import Rows, first_rows
from otel_slurm.support.grouping import group_by, joined
from otel_slurm.view.cluster import ClusterView
from otel_slurm.view.cohorts import Cohort, jobs_in, times_of
from otel_slurm.view.idle.resources import RESOURCE_STATES

CAPACITY_METRICS = frozenset(
    (capacity.CLUSTER_RESOURCES, capacity.CLUSTER_GPUS, capacity.POOL_RESOURCES, capacity.IDLE_MAX)
)
_MOST_ROWS = 15

Points = Mapping[DeclaredMetric, Mapping[Key, float]]


def cluster_overview(
    view: ClusterView, points: Points | None = None, most_pools: int | None = None
) -> ClusterOverview:
    """Sums up the view. A caller that has the `points` of CAPACITY_METRICS saves working them out again."""
    if not view.has("nodes"):
        points = {}
    elif points is None:
        points = _capacity_points(view)
    jobs = _census(view, "jobs", _jobs_by_state(view.cohorts))
    nodes = group_by(view.nodes, node_state)
    return ClusterOverview(
        name=view.cluster,
        version=view.config.version,
        queue_word=view.settings.queue_field,
        jobs=jobs,
        nodes=_census(view, "nodes", Counter({state: len(alike) for state, alike in nodes.items()})),
        waiting_for_capacity=jobs_in([each for each in view.pending if each.spec.cause == "capacity"]),
        resources=_by_state(points.get(capacity.CLUSTER_RESOURCES, {}).items()),
        gpu_types=_gpu_types(points),
        pools=_pools(view, points, jobs.is_known, most_pools),
        running=_who_runs(view),
        waiting=_who_waits(view),
        faults=_faults(joined(nodes.get(state, ()) for state in FAULT_STATES), view.now),
    )


def _census(view: ClusterView, source: SourceName, counts: Counter[str]) -> Census:
    """Says "none" only where nothing can be hidden."""
    if not view.has(source):
        return Census(
            {}, False, False, "could not be read" if source in view.status else "were not asked for"
        )
    by_state = dict(counts.most_common())
    seen = ", ".join(f"{count:,} {state}" for state, count in by_state.items())
    if view.is_short(source, "private_data"):
        words = f"{seen}, and PrivateData hides the others" if seen else "unknown, as PrivateData hides them"
        return Census(by_state, True, False, words)
    may_be_hidden = view.config.hidden is None and view.config.private_data != frozenset()
    return Census(by_state, True, True, seen or ("no visible ones" if may_be_hidden else "none"))


def _capacity_points(view: ClusterView) -> Points:
    points: dict[DeclaredMetric, dict[Key, float]] = defaultdict(dict)
    for (metric, key), amount in summed(capacity.resource_points(view)).items():
        points[metric][key] = amount
    return points


def _by_state(points: Iterable[tuple[Key, float]]) -> dict[str, States]:
    """Sums points whose keys end in a name and a state."""
    amounts: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(RESOURCE_STATES, 0))
    for key, amount in points:
        amounts[key[-2]][key[-1]] += int(amount)
    return dict(amounts)


def _gpu_types(points: Points) -> Rows[GpuType]:
    states = _by_state(points.get(capacity.CLUSTER_GPUS, {}).items())
    ranked = sorted(states, key=lambda name: (-sum(states[name].values()), name))
    return first_rows(ranked, _MOST_ROWS, lambda name: GpuType(name, states[name]))


def _pools(view: ClusterView, points: Points, jobs_are_known: bool, most: int | None) -> Rows[Pool]:
    """The pools by name. Of more than `most`, it keeps those with the most CPUs."""
    amounts = group_by(points.get(capacity.POOL_RESOURCES, {}).items(), lambda point: point[0][0])
    most_idle = group_by(points.get(capacity.IDLE_MAX, {}).items(), lambda point: point[0][0])
    states = {pool.name: pool.state for pool in view.partitions}
    running, pending = _jobs_by_pool(view.running), _jobs_by_pool(view.pending)

    def cpus(pool: str) -> float:
        return sum(amount for key, amount in amounts.get(pool, ()) if key[2] == "cpu")

    def row(pool: str) -> Pool:
        return Pool(
            pool,
            states.get(pool),
            _by_state(amounts.get(pool, ())),
            running[pool] if jobs_are_known else None,
            pending[pool] if jobs_are_known else None,
            _largest_job(most_idle[pool]) if pool in most_idle else None,
        )

    ranked = sorted(view.pools, key=cpus, reverse=True)
    ranked[:most] = sorted(ranked[:most])
    return first_rows(ranked, most, row)


def _largest_job(most_idle: Sequence[tuple[Key, float]]) -> LargestJob:
    amounts = {key[1]: int(amount) for key, amount in most_idle}
    gpus = [(key[2], int(amount)) for key, amount in most_idle if key[1] == "gpu"]
    gpus.sort(key=lambda each: (each[0] != ANY, -each[1], each[0]))
    return LargestJob(amounts.get("cpu", 0), amounts.get("memory", 0), dict(gpus))


def _jobs_by_state(cohorts: Iterable[Cohort]) -> Counter[str]:
    return Counter({state: jobs_in(alike) for state, alike in group_by(cohorts, attrgetter("state")).items()})


def _jobs_by_pool(cohorts: Iterable[Cohort]) -> Counter[str]:
    """A job counts in every pool that it may run in."""
    jobs: Counter[str] = Counter()
    for pools, alike in group_by(cohorts, attrgetter("pools")).items():
        jobs.update(dict.fromkeys(pools, jobs_in(alike)))
    return jobs


def _who_runs(view: ClusterView) -> Rows[Running]:
    queues = group_by(view.running, attrgetter("queue"))
    ranked = sorted(queues, key=lambda queue: -_total(queues[queue], "cpu"))
    return first_rows(ranked, _MOST_ROWS, lambda queue: Running(queue, _load(queues[queue])))


def _who_waits(view: ClusterView) -> Rows[Waiting]:
    def row(cohorts: Sequence[Cohort]) -> Waiting:
        first, submitted = cohorts[0], min(times_of(cohorts, "submit"), default=None)
        oldest = None if submitted is None else max(0, view.now - submitted)
        return Waiting(first.queue, ",".join(first.pools), first.spec.reason, _load(cohorts), oldest)

    groups = group_by(view.pending, attrgetter("queue", "pools", "spec.reason"))
    return first_rows(sorted(groups.values(), key=jobs_in, reverse=True), _MOST_ROWS, row)


def _load(cohorts: Sequence[Cohort]) -> Load:
    return Load(jobs_in(cohorts), _total(cohorts, "cpu"), _total(cohorts, "gpu"))


def _total(cohorts: Iterable[Cohort], resource: str) -> int:
    return sum([cohort.spec.resources.get(resource, 0) * cohort.tasks for cohort in cohorts])


def _faults(nodes: Sequence[Node], now: int) -> Rows[Fault]:
    def row(node: Node) -> Fault:
        age = max(0, now - node.reason_time) if node.reason_time else None
        return Fault(node.name, node_state(node), node.reason[:LONGEST_REASON], age)

    newest_first = sorted(nodes, key=lambda node: (-(node.reason_time or 0), node.name))
    return first_rows(newest_first, _MOST_ROWS, row)
