"""The overview that `once` prints: capacity, who waits, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_slurm.engine.series import Series, summed
from otel_slurm.families.cluster import capacity
from otel_slurm.model.names import ANY
from otel_slurm.model.node_states import FAULT_STATES, node_state
from otel_slurm.model.snapshot import SourceName
from otel_slurm.support.grouping import group_by
from otel_slurm.support.text import printable
from otel_slurm.view.cluster import ClusterView
from otel_slurm.view.cohorts import Cohort, times_of
from otel_slurm.view.idle.resources import RESOURCE_STATES
from otel_slurm.view.tally import ages_since

_MOST_ROWS = 15


def print_overview(view: ClusterView) -> None:
    console = Console(highlight=False)
    version = f", Slurm {view.config.version}" if view.config.version else ""
    console.print(_text(f"Cluster {view.cluster}{version}", "bold"))
    jobs: Counter[str] = Counter()
    for cohort in view.cohorts:
        jobs[cohort.spec.state] += cohort.tasks
    console.print(_text(f"Jobs:  {_overview(view, 'jobs', jobs)}"))
    nodes = Counter(map(node_state, view.nodes))
    console.print(_text(f"Nodes: {_overview(view, 'nodes', nodes)}"))
    amounts = summed(capacity.resource_points(view)) if view.has("nodes") else {}
    for table in (
        _resources(amounts),
        _pools(view, amounts),
        _largest_jobs(view, amounts),
        _queues(view),
        _waiting(view),
        _faults(view),
    ):
        if table.row_count:
            console.print()
            console.print(table)


def _resources(amounts: Series) -> Table:
    by_resource: dict[str, dict[str, float]] = defaultdict(dict)
    for (metric, key), amount in amounts.items():
        if metric is capacity.CLUSTER_RESOURCES:
            resource, state = key
            by_resource[resource][state] = amount
    shown_states = [
        state
        for state in RESOURCE_STATES
        if state in ("allocated", "idle") or any(states[state] for states in by_resource.values())
    ]
    rows = []
    for resource, states in by_resource.items():
        numbers = [*(states[state] for state in shown_states), sum(states.values())]
        rows.append([resource, *(_amount(resource, number) for number in numbers)])
    return _table("Capacity", ["resource"], [*shown_states, "total"], rows)


def _pools(view: ClusterView, amounts: Series) -> Table:
    of_pools = [
        (key, amount) for (metric, key), amount in amounts.items() if metric is capacity.POOL_RESOURCES
    ]

    def idle(pool: str, resource: str) -> str:
        found = [(key[3], amount) for key, amount in of_pools if key[0] == pool and key[2] == resource]
        free = sum(amount for state, amount in found if state == "idle")
        return f"{free:,} of {sum(amount for _, amount in found):,}" if found else "-"

    def jobs(cohorts: Sequence[Cohort], pool: str) -> str:
        if not view.has("jobs") or view.is_short("jobs", "private_data"):
            return "?"
        return f"{sum(cohort.tasks for cohort in cohorts if pool in cohort.pools):,}"

    rows = [
        [pool, idle(pool, "cpu"), idle(pool, "gpu"), jobs(view.running, pool), jobs(view.pending, pool)]
        for pool in view.pools
    ]
    headings = ["idle CPUs", "idle GPUs", "running", "pending"]
    return _table("Partitions", ["partition"], headings, rows, most=len(rows))


def _largest_jobs(view: ClusterView, amounts: Series) -> Table:
    most: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (metric, key), amount in amounts.items():
        if metric is capacity.IDLE_MAX:
            pool, resource, gpu_type = key
            text = _memory_rounded_down(int(amount)) if resource == "memory" else f"{amount:,}"
            if resource == "gpu" and gpu_type == ANY:
                most[pool][resource].insert(0, f"{text} of any type")
            else:
                most[pool][resource].append(f"{text} {gpu_type}" if resource == "gpu" else text)
    rows = [
        [pool, *(", ".join(most[pool][resource]) or "-" for resource in ("gpu", "cpu", "memory"))]
        for pool in view.pools
        if pool in most
    ]
    title = "Largest one-node job that fits now"
    return _table(title, ["partition", "by GPUs"], ["by CPUs", "by memory"], rows, most=len(rows))


def _queues(view: ClusterView) -> Table:
    ranked = sorted(
        group_by(view.running, lambda c: c.queue).items(), key=lambda item: -_total(item[1], "cpu")
    )
    rows = [[queue, *_sizes(cohorts)] for queue, cohorts in ranked]
    return _table("Who runs", [_tenant(view)], ["jobs", "CPUs", "GPUs"], rows)


def _waiting(view: ClusterView) -> Table:
    groups = group_by(view.pending, lambda c: (c.queue, ",".join(c.pools), c.spec.reason))
    rows = [
        [
            *key,
            *_sizes(cohorts),
            _age(max(ages_since(times_of(cohorts, "submit"), view.now), default=None)),
        ]
        for key, cohorts in sorted(groups.items(), key=lambda item: -sum(cohort.tasks for cohort in item[1]))
    ]
    words = [_tenant(view), "partition", "reason"]
    return _table("Who waits, and why", words, ["jobs", "CPUs", "GPUs", "oldest"], rows)


def _tenant(view: ClusterView) -> str:
    """Slurm's word for what the `queue` attribute holds."""
    return view.settings.queue_field


def _faults(view: ClusterView) -> Table:
    faulty = sorted(
        (n for n in view.nodes if node_state(n) in FAULT_STATES), key=lambda n: -(n.reason_time or 0)
    )
    rows = [
        [n.name, node_state(n), n.reason[:100], _age(n.reason_time and view.now - n.reason_time)]
        for n in faulty
    ]
    return _table("Nodes out of service", ["node", "state", "reason"], ["for"], rows)


def _table(
    title: str, words: list[str], numbers: list[str], rows: list[list[str]], most: int = _MOST_ROWS
) -> Table:
    caption = f"and {len(rows) - most:,} more" if len(rows) > most else None
    table = Table(
        title=title,
        title_justify="left",
        title_style="bold",
        caption=caption,
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for heading in words:
        table.add_column(heading, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows[:most]:
        table.add_row(*map(_text, row))
    return table


def _text(text: str, style: str = "") -> Text:
    """Makes text for the terminal, with no markup and no control character."""
    return Text(printable(text), style)


def _overview(view: ClusterView, source: SourceName, counts: Counter[str]) -> str:
    """The counts by state. It says "none" only where nothing can be hidden."""
    if not view.has(source):
        return "could not be read"
    seen = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    if view.is_short(source, "private_data"):
        return f"{seen}, and PrivateData hides the others" if seen else "unknown, as PrivateData hides them"
    may_be_hidden = view.config.hidden is None and view.config.private_data != frozenset()
    return seen or ("no visible ones" if may_be_hidden else "none")


def _total(cohorts: Iterable[Cohort], resource: str) -> int:
    return sum(cohort.spec.resources.get(resource, 0) * cohort.tasks for cohort in cohorts)


def _sizes(cohorts: Sequence[Cohort]) -> list[str]:
    return [f"{n:,}" for n in (sum(c.tasks for c in cohorts), _total(cohorts, "cpu"), _total(cohorts, "gpu"))]


def _amount(resource: str, amount: float) -> str:
    return f"{amount / 2**30:,.0f} GiB" if resource == "memory" else f"{amount:,}"


def _memory_rounded_down(size: int) -> str:
    return f"{size // 2**30:,} GiB" if size >= 10 * 2**30 else f"{size // 2**20:,} MiB"


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "?"
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{max(0, seconds)} s"
