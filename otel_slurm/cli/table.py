"""The overview that `once` prints: capacity, who waits, and why."""

from collections.abc import Iterable, Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_slurm.model.words import age, gpu_choices, size_rounded_down
from otel_slurm.overview.records import ClusterOverview, Pool, States
from otel_slurm.support.text import printable
from otel_slurm.view.idle.resources import RESOURCE_STATES


def print_overview(cluster: ClusterOverview) -> None:
    console = Console(highlight=False)
    version = f", Slurm {cluster.version}" if cluster.version else ""
    console.print(_text(f"Cluster {cluster.name}{version}", "bold"))
    console.print(_text(f"Jobs:  {cluster.jobs.in_words}"))
    console.print(_text(f"Nodes: {cluster.nodes.in_words}"))
    for table in (
        _by_state("Capacity", "resource", cluster.resources),
        _by_state("GPUs", "type", dict(cluster.gpu_types.shown), cluster.gpu_types.more),
        _pools(cluster),
        _largest_jobs(cluster),
        _running(cluster),
        _waiting(cluster),
        _faults(cluster),
    ):
        if table.row_count:
            console.print()
            console.print(table)


def _by_state(title: str, heading: str, amounts: Mapping[str, States], more: int = 0) -> Table:
    shown_states = [
        state
        for state in RESOURCE_STATES
        if state in ("allocated", "idle") or any(states[state] for states in amounts.values())
    ]
    rows = []
    for name, states in amounts.items():
        numbers = [*(states[state] for state in shown_states), sum(states.values())]
        rows.append([name, *(f"{n / 2**30:,.0f} GiB" if name == "memory" else f"{n:,}" for n in numbers)])
    return _table(title, [heading], [*shown_states, "total"], rows, more)


def _pools(cluster: ClusterOverview) -> Table:
    def idle(pool: Pool, resource: str) -> str:
        states = pool.resources.get(resource)
        return f"{states['idle']:,} of {sum(states.values()):,}" if states else "-"

    rows = [
        [pool.name, idle(pool, "cpu"), idle(pool, "gpu"), *_numbers([pool.running, pool.pending])]
        for pool in cluster.pools.shown
    ]
    return _table("Partitions", ["partition"], ["idle CPUs", "idle GPUs", "running", "pending"], rows)


def _largest_jobs(cluster: ClusterOverview) -> Table:
    rows = [
        [pool.name, ", ".join(gpu_choices(job.gpus)) or "-", f"{job.cpus:,}", size_rounded_down(job.memory)]
        for pool in cluster.pools.shown
        if (job := pool.largest_job)
    ]
    return _table(
        "Largest one-node job that fits now", ["partition", "by GPUs"], ["by CPUs", "by memory"], rows
    )


def _running(cluster: ClusterOverview) -> Table:
    rows = [[queue, *_numbers(load)] for queue, load in cluster.running.shown]
    return _table("Who runs", [cluster.queue_word], ["jobs", "CPUs", "GPUs"], rows, cluster.running.more)


def _waiting(cluster: ClusterOverview) -> Table:
    rows = [
        [each.queue, each.pools, each.reason, *_numbers(each.load), age(each.oldest)]
        for each in cluster.waiting.shown
    ]
    words, numbers = [cluster.queue_word, "partition", "reason"], ["jobs", "CPUs", "GPUs", "oldest"]
    return _table("Who waits, and why", words, numbers, rows, cluster.waiting.more)


def _faults(cluster: ClusterOverview) -> Table:
    rows = [[fault.node, fault.state, fault.reason, age(fault.age)] for fault in cluster.faults.shown]
    return _table("Nodes out of service", ["node", "state", "reason"], ["for"], rows, cluster.faults.more)


def _table(title: str, words: list[str], numbers: list[str], rows: list[list[str]], more: int = 0) -> Table:
    table = Table(
        title=title,
        title_justify="left",
        title_style="bold",
        caption=f"and {more:,} more" if more else None,
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for heading in words:
        table.add_column(heading, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _text(text: str, style: str = "") -> Text:
    """Makes text for the terminal, with no markup and no control character."""
    return Text(printable(text), style)


def _numbers(numbers: Iterable[int | None]) -> list[str]:
    return ["?" if number is None else f"{number:,}" for number in numbers]
