"""Why a job waits, and what lies behind the reason."""

from collections import Counter
from collections.abc import Iterator

from otel_slurm.explain.limits import holding_limits, names_a_limit
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.reasons import explain_reason
from otel_slurm.explain.report import Ahead, Awaited, AwaitedLicense, HoldingLimit, Waiting
from otel_slurm.explain.room import room_for, unavailable_nodes
from otel_slurm.model.job_records import JobId, JobRecord, QueuedJob
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.slurm.formats.job_ids import parse_dependencies

_DEPENDENCIES_LOOKED_UP = 10  # each is a query
_ABOUT_NODES = ("Resources", "Priority", "ReqNodeNotAvail", "NodeDown", "Constraints")


def expected_start(job: Job, now: float) -> int | None:
    """Slurm keeps its last estimate after it has passed, and after the job is held or meets a limit."""
    is_planned = job.spec.state == "pending" and job.spec.cause == "capacity"
    return job.start if is_planned and job.start and job.start >= int(now) else None


def explain_waiting(record: JobRecord, job_id: str, lookup: Lookup) -> Waiting:
    job, spec = record.job, record.job.spec
    waiting = Waiting(
        reason=spec.reason,
        reason_text=record.reason_text,
        cause=spec.cause,
        explanation=explain_reason(spec, job_id),
        earliest_start=lookup.shown_time(_earliest_start(job, lookup)),
        expected_start=lookup.shown_time(expected_start(job, lookup.now)),
    )
    if _competes(spec.reason, spec.cause):
        waiting.ahead = list(_ahead(record, lookup))
    # In a reservation, what is idle for everyone says nothing.
    if spec.reason in _ABOUT_NODES and not spec.reservation and (view := lookup.nodes()):
        waiting.room = list(room_for(record, view))
        waiting.unavailable_nodes = unavailable_nodes(record, view.nodes)
    if spec.cause == "dependency":
        waiting.dependencies = list(_awaited(record, lookup))
        waiting.any_dependency_suffices = "?" in (record.dependency or "")
    if spec.reason == "Licenses":
        waiting.licenses = list(_licenses(spec, lookup))
    if spec.reason == "PartitionTimeLimit":
        waiting.limits = list(_partition_time_limits(spec, lookup))
    elif spec.cause == "limit" and names_a_limit(spec.reason):
        waiting.limits = holding_limits(spec, lookup.limits(record) or ())
    return waiting


def _earliest_start(job: Job, lookup: Lookup) -> int | None:
    start = job.eligible
    if job.spec.reason == "Reservation":
        start = next((r.start for r in lookup.reservations() or () if r.name == job.spec.reservation), None)
    return start if start and start > lookup.now else None


def _competes(reason: str, cause: str) -> bool:
    """A job that is held, deferred, dependent or over a limit takes nobody's turn."""
    return cause == "capacity" or reason == "None"


def _ahead(record: JobRecord, lookup: Lookup) -> Iterator[Ahead]:
    partitions = record.job.spec.partitions
    queue = lookup.queue(partitions)
    if queue and record.priority is None:
        lookup.note_unknown("queue", "the recording has no priorities")
    if not queue or record.priority is None:
        yield from (Ahead(partition=partition, jobs=None, complete=False) for partition in partitions)
        return
    own_place = (-record.priority, record.job.submit or 0, record.job.id)
    before = [job for job in queue.jobs if _competes(job.reason, job.cause) and _place(job) < own_place]
    for partition in partitions:
        tasks = sum(job.tasks for job in before if partition in job.partitions and job.id != record.job.id)
        yield Ahead(partition=partition, jobs=tasks, complete=queue.complete)


def _place(job: QueuedJob) -> tuple[int, int, int]:
    """The scheduler's order within a partition."""
    return -(job.priority or 0), job.submit or 0, job.id


def _awaited(record: JobRecord, lookup: Lookup) -> Iterator[Awaited]:
    if record.dependency is None:
        lookup.note_unknown("dependencies", "the recording does not hold them")
    for index, dependency in enumerate(parse_dependencies(record.dependency or "")):
        other = dependency.job
        yield Awaited(
            type=dependency.kind,
            id=str(other) if other else None,
            delay=dependency.delay,
            failed=dependency.failed,
            states=_states_of(other, lookup) if other and index < _DEPENDENCIES_LOOKED_UP else None,
        )


def _states_of(other: JobId, lookup: Lookup) -> dict[str, int] | None:
    states: Counter[str] = Counter()
    for record in lookup.records(other) or ():
        states[record.job.spec.state] += record.job.tasks if other.task is None else 1
    if not states:
        last_runs = {past.run.id: past.run for past in lookup.past_runs(other) or ()}
        states.update(run.state or "ended" for run in last_runs.values())
    return dict(states) or None


def _licenses(spec: JobSpec, lookup: Lookup) -> Iterator[AwaitedLicense]:
    for item in lookup.licenses() or ():
        if item.total is not None and (requested := spec.resources.get(f"license/{item.name}")):
            yield AwaitedLicense(name=item.name, requested=requested, free=item.free, total=item.total)


def _partition_time_limits(spec: JobSpec, lookup: Lookup) -> Iterator[HoldingLimit]:
    for partition in lookup.partitions() or ():
        if partition.name in spec.partitions and partition.max_time is not None:
            yield HoldingLimit(
                scope="partition",
                owner=partition.name,
                name="MaxTime",
                resource="time",
                value=partition.max_time,
                used=None,
                requested=spec.time_limit,
            )
