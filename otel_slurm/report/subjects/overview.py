"""The page for a manager: the other subjects together, from one reading of the period."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from otel_slurm.model.periods import ClusterSize, ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.period import Period
from otel_slurm.report.subjects.efficiency import Efficiency
from otel_slurm.report.subjects.nodes import Nodes
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.subjects.usage import UsageSums
from otel_slurm.report.subjects.waits import Waits
from otel_slurm.report.table import Column, Row, Table, share
from otel_slurm.support.errors import NotOffered, SourceError

# Not cancelled: interactive jobs often end that way, with their work done.
_LOSSES = (
    "failed",
    "timeout",
    "deadline",
    "out_of_memory",
    "node_fail",
    "boot_fail",
    "preempted",
    "requeued",
)
_DAY_COLUMNS = [
    Column("day", "day", "text"),
    Column("runs", "runs", "count"),
    Column("cpu_seconds", "CPU-hours", "hours"),
    Column("cpu_capacity_seconds", "", "hours"),
    Column("cpu_utilization", "of all CPUs", "share"),
    Column("gpu_seconds", "GPU-hours", "hours", is_optional=True),
    Column("gpu_capacity_seconds", "", "hours"),
    Column("gpu_utilization", "of all GPUs", "share", is_optional=True),
]
_LOSS_COLUMNS = [
    Column("cause", "cause", "text"),
    Column("runs", "runs", "count"),
    Column("cpu_seconds", "CPU-hours", "hours"),
    Column("gpu_seconds", "GPU-hours", "hours", is_optional=True),
]


class Overview(Subject):
    needs_running = needs_waiting = True
    detail = "text"
    records = ("Job", "Step", "Event")

    def __init__(self, context: ReportContext) -> None:
        self._context = context
        self._calendar = context.calendar(["day"])
        self._days = UsageSums(context, ["day"], self._calendar)
        self._usage = UsageSums(context, context.request.by or ["account"], self._calendar)
        self._users = UsageSums(context, ["user"], self._calendar)
        self._losses: dict[str, Counter[str]] = defaultdict(Counter)
        self._parts: list[Subject] = [Waits(context, ["partition"]), Efficiency(context, ["user"])]
        try:
            self._parts.append(Nodes(context, ()))
        except (SourceError, NotOffered) as error:
            context.source.note("nodes", f"The outages of nodes are unknown: {error}.")

    def add_unfiltered(self, runs: list[ListedRun]) -> None:
        for part in self._parts:
            part.add_unfiltered(runs)

    def add(self, runs: list[ListedRun]) -> None:
        self._calendar.place(runs)
        for sums in (self._days, self._usage, self._users):
            sums.add(runs)
        for part in self._parts:
            part.add(runs)
        for run in runs:
            if run.state in _LOSSES and not run.cron and run.start and self._context.period.holds(run.end):
                self._losses[run.state].update(
                    runs=1,
                    cpu_seconds=run.resources.get("cpu", 0) * run.elapsed,
                    gpu_seconds=run.resources.get("gpu", 0) * run.elapsed,
                    runs_without_gpus=self._context.gpus.is_unknown(run),
                )

    def tables(self) -> dict[str, Table]:
        tables = {"days": self._by_day(), "usage": self._usage.table(), "users": self._users.table()}
        tables["users"].rows.sort(key=lambda row: row["cpu_seconds"], reverse=True)
        waits, efficiency, *nodes = (part.tables() for part in self._parts)
        return tables | waits | efficiency | {"losses": self._by_cause()} | (nodes[0] if nodes else {})

    def _by_day(self) -> Table:
        for day in self._calendar.days:
            self._days.add_empty_row((day,))
        usage, sizes = self._days.table(), self._sizes()
        days = zip(usage.rows, self._calendar.slices, strict=True)
        rows = [{"day": row["day"]} | _against_capacity(row, day, sizes) for row, day in days]
        return Table(_DAY_COLUMNS, rows, _against_capacity(usage.total, self._context.period, sizes))

    def _sizes(self) -> Sequence[ClusterSize]:
        source, period, sizes = self._context.source, self._context.period, self._context.gpus.sizes
        if not sizes and source.nodes:
            source.note(
                "capacity", "Accounting does not show the cluster's past sizes, so the capacity is today's."
            )
            cpus, gpus = sum(node.cpus for node in source.nodes), sum(node.gpus for node in source.nodes)
            return [ClusterSize(period.start, None, cpus, gpus)]
        if not sizes:
            source.note(
                "capacity", "The capacity is unknown, as neither accounting nor the controller shows it."
            )
        return sizes

    def _by_cause(self) -> Table:
        def figures(lost: Counter[str]) -> Row:
            gpus = None if lost["runs_without_gpus"] else lost["gpu_seconds"]
            return {"runs": lost["runs"], "cpu_seconds": lost["cpu_seconds"], "gpu_seconds": gpus}

        largest_first = sorted(self._losses.items(), key=lambda item: -item[1]["cpu_seconds"])
        rows = [{"cause": cause} | figures(lost) for cause, lost in largest_first]
        return Table(_LOSS_COLUMNS, rows, figures(sum(self._losses.values(), Counter())))


def _against_capacity(usage: Row, period: Period, sizes: Sequence[ClusterSize]) -> Row:
    """The capacity is that of the whole cluster, with the nodes that were out of service."""
    cpus = sum(size.cpus * period.overlap(size.start, size.end) for size in sizes) or None
    gpus = sum((size.gpus or 0) * period.overlap(size.start, size.end) for size in sizes) or None
    return {
        "runs": usage["runs"],
        "cpu_seconds": usage["cpu_seconds"],
        "cpu_capacity_seconds": cpus,
        "cpu_utilization": share(usage["cpu_seconds"], cpus),
        "gpu_seconds": usage["gpu_seconds"],
        "gpu_capacity_seconds": gpus,
        "gpu_utilization": share(usage["gpu_seconds"], gpus),
    }
