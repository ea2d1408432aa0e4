"""Counts the jobs that the scheduler offers a job's nodes to before it."""

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import Ahead
from otel_slurm.model.job_records import JobRecord, PendingJob


def competes(reason: str, cause: str) -> bool:
    """A job that is held, deferred, dependent or over a limit takes nobody's turn."""
    return cause == "capacity" or reason in ("None", "SchedDefer")


def jobs_ahead(record: JobRecord, pool: str, lookup: Lookup) -> Ahead:
    """Those of every partition that has a node in common with `pool`."""
    queue = lookup.pending_jobs()
    if queue and record.priority is None:
        lookup.note_unknown("queue", "the recording has no priorities")
    if not queue or record.priority is None:
        return Ahead(partition=pool, jobs=None, complete=False)
    view, rules = lookup.nodes(), lookup.partition_rules()
    rivals = {pool}.union(
        *(node.partitions for node in view.nodes if pool in node.partitions) if view else ()
    )
    tiers = {name: rules[name].tier if rules and name in rules else 1 for name in rivals}
    job = record.job

    def is_ahead(other: PendingJob) -> bool:
        shared = [tiers[name] for name in other.partitions if name in tiers]
        if other.id == job.id or other.reservation != job.spec.reservation or not shared:
            return False
        place = (-max(shared), -(other.priority or 0), other.submit or 0, other.id)
        return place < (-tiers[pool], -(record.priority or 0), job.submit or 0, job.id)

    tasks = sum(
        other.tasks for other in queue.jobs if competes(other.reason, other.cause) and is_ahead(other)
    )
    return Ahead(partition=pool, jobs=tasks, complete=queue.complete and bool(view and rules))
