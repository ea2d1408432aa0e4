"""Every run of the period, and every job that ended in it without one."""

from collections.abc import Iterable

from otel_slurm.explain.advice import cpu_share, memory_share
from otel_slurm.explain.runs import run_report
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Column, Row, Table, share
from otel_slurm.report.use import UsedRun, UseReader
from otel_slurm.support.errors import ConfigError

_COLUMNS = [
    Column("id", "job", "text"),
    Column("job_id", "", "code"),
    Column("name", "name", "text"),
    Column("user", "user", "text"),
    Column("account", "", "text"),
    Column("partition", "", "text"),
    Column("qos", "", "text"),
    Column("state", "state", "text"),
    Column("exit_code", "", "code"),
    Column("signal", "", "code"),
    Column("submit", "", "time"),
    Column("eligible", "", "time"),
    Column("start", "start", "time"),
    Column("end", "", "time"),
    Column("nodes", "nodes", "text"),
    Column("waited_seconds", "", "duration"),
    Column("elapsed_seconds", "ran", "duration"),
    Column("cpus", "CPUs", "count"),
    Column("cpu_used_seconds", "", "hours"),
    Column("cpu_efficiency", "used", "share", share_of="elapsed_seconds"),
    Column("memory_bytes", "memory", "size"),
    Column("peak_memory_bytes", "", "size"),
    Column("memory_efficiency", "used", "share", share_of="elapsed_seconds"),
    Column("gpus", "GPUs", "count", is_optional=True),
    Column("gpu_efficiency", "used", "share", is_optional=True, share_of="gpus"),
]


class Jobs(Subject):
    needs_running = asks_by_user = True
    detail = "text"
    records = ("Job", "Step")

    def __init__(self, context: ReportContext) -> None:
        if context.request.by:
            raise ConfigError("`report jobs` has a row for each run, so it takes no --by")
        self._context = context
        self._use = UseReader(context)
        self._rows: list[Row] = []

    def add_unfiltered(self, runs: list[ListedRun]) -> None:
        self._use.note_starts(runs)

    def add(self, runs: list[ListedRun]) -> None:
        start = self._context.period.start
        runs = [run for run in runs if not (run.start and run.start < start == run.end)]
        self._add(self._use.read([run for run in runs if run.start and run.end]))
        self._add(UsedRun(run, run_report(run)) for run in runs if not (run.start and run.end))

    def tables(self) -> dict[str, Table]:
        self._add(self._use.rest())
        self._rows.sort(key=lambda row: (row["start"] or row["end"], row["job_id"], row["submit"]))
        return {"jobs": Table(_COLUMNS, self._rows, {"runs": sum(bool(row["start"]) for row in self._rows)})}

    def _add(self, runs: Iterable[UsedRun]) -> None:
        self._rows += map(self._row, runs)

    def _row(self, used: UsedRun) -> Row:
        run, report = used
        return {
            "id": run.shown_id,
            "job_id": run.id,
            "name": run.name,
            "user": run.user,
            "account": run.account,
            "partition": run.partition,
            "qos": run.qos,
            "state": run.state,
            "exit_code": report.exit_code,
            "signal": report.signal,
            "submit": run.submit,
            "eligible": run.eligible,
            "start": run.start,
            "end": run.end,
            "nodes": run.nodes,
            "waited_seconds": report.waited,
            "elapsed_seconds": run.elapsed,
            "cpus": run.resources.get("cpu", 0),
            "cpu_used_seconds": report.cpu_time,
            "cpu_efficiency": share(cpu_share(report), 1),
            "memory_bytes": run.resources.get("memory"),
            "peak_memory_bytes": report.peak_memory,
            "memory_efficiency": share(memory_share(report), 1),
            "gpus": None if self._context.gpus.is_unknown(run) else run.resources.get("gpu", 0),
            "gpu_efficiency": report.gpu_utilization,
        }
