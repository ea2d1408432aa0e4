"""What the profiles vpenso and ubccr have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import DeclaredMetric, Key, Point
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.nodes import Node
from otel_slurm.view.cohorts import Cohort

JOB_BUCKETS = (
    "pending",
    "pending_dependency",
    "running",
    "suspended",
    "cancelled",
    "completing",
    "completed",
    "configuring",
    "failed",
    "timeout",
    "preempted",
    "node_fail",
)
# Both tools leave these endings out.
_NEAREST_BUCKET = {"out_of_memory": "failed", "deadline": "timeout", "boot_fail": "node_fail"}
CPU_BUCKETS = ("alloc", "idle", "other", "total")
GPU_BUCKETS = ("alloc", "idle", "total")
BACKFILL_TOTALS = {
    "backfilled_jobs_since_start_total": "bf_backfilled_jobs",
    "backfilled_jobs_since_cycle_total": "bf_last_backfilled_jobs",
    "backfilled_heterogeneous_total": "bf_backfilled_het_jobs",
}


class Table:
    """Metrics that differ only in the last part of their name."""

    def __init__(
        self,
        declare: Callable[[str, str, Sequence[str], str], DeclaredMetric],
        prefix: str,
        suffixes: Sequence[str],
        labels: Sequence[str],
        description: str,
    ) -> None:
        self._metrics = {
            suffix: declare(f"{prefix}_{suffix}", "", labels, f"{description}: {suffix.replace('_', ' ')}.")
            for suffix in suffixes
        }

    def __iter__(self) -> Iterator[DeclaredMetric]:
        return iter(self._metrics.values())

    def points(self, key: Key, values: Mapping[str, float], times: int = 1) -> Iterator[Point]:
        """Every metric of the table, with 0 where `values` has nothing."""
        for suffix, metric in self._metrics.items():
            yield metric, key, values.get(suffix, 0) * times

    def known(self, key: Key, values: Mapping[str, float | None]) -> Iterator[Point]:
        """Only the metrics that have a value."""
        for suffix, value in values.items():
            if value is not None:
                yield self._metrics[suffix], key, value


def job_buckets(spec: JobSpec) -> tuple[str, ...]:
    if spec.state == "pending" and spec.reason == "Dependency":
        return "pending", "pending_dependency"
    return (_NEAREST_BUCKET.get(spec.state, spec.state),)


def count_buckets(cohorts: Sequence[Cohort], weight: Callable[[Cohort], int]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for cohort in cohorts:
        for bucket in (*job_buckets(cohort.spec), "total"):
            counts[bucket] = counts.get(bucket, 0) + weight(cohort)
    return counts


def cpu_split(node: Node, out_of_service: bool) -> dict[str, int]:
    free = max(0, node.cpus - node.allocated_cpus)
    return {"alloc": node.allocated_cpus, "other" if out_of_service else "idle": free, "total": node.cpus}


def gpu_split(node: Node, out_of_service: bool) -> dict[str, int]:
    used = sum(gres.used for gres in node.gres if gres.name == "gpu")
    return {"alloc": used, "idle": 0 if out_of_service else node.gpus - used, "total": node.gpus}


def add_scheduler_table(family: Family, stats: Mapping[str, str]) -> None:
    """Declares slurm_scheduler_NAME for each NAME, filled from the sdiag statistic beside it."""
    metrics = {
        family.gauge(f"slurm_scheduler_{name}", "", (), f"The scheduler's {stat}."): stat
        for name, stat in stats.items()
    }

    @family.reads("diag", gives=metrics)
    def describe_scheduler(context: FamilyContext) -> Iterator[Point]:
        for metric, stat in metrics.items():
            if (value := context.view.diag.stats.get(stat)) is not None:
                yield metric, (), value / 1e6 if metric.name.endswith("_seconds") else value
