"""Why a job waits: Slurm's reason, everything else in its way, and what would start it."""

from collections.abc import Sequence

from otel_slurm.explain import limits
from otel_slurm.explain.ahead import competes, jobs_ahead
from otel_slurm.explain.changes import changes_for
from otel_slurm.explain.dependencies import any_suffices, awaited_jobs, dead_end
from otel_slurm.explain.endings import why_requeued
from otel_slurm.explain.licenses import awaited_licenses
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.need import even_share
from otel_slurm.explain.prospect import Prospect, prospect_in
from otel_slurm.explain.reasons import explain_reason
from otel_slurm.explain.report import Obstacle, Room, RunReport, UnavailableNode, Waiting
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.node_states import is_available, node_state

_NO_VERDICT = ("None", "Priority", "SchedDefer")  # with these, the scheduler has not tried to place the job
_REQUEUE_DELAY = 300  # Slurm holds a requeued job back until its credentials expire, by default for 120 s


def expected_start(job: Job, now: float) -> int | None:
    """Slurm keeps its last estimate after it has passed, and after the job is held or meets a limit."""
    is_planned = job.spec.state == "pending" and job.spec.cause == "capacity"
    return job.start if is_planned and job.start and job.start >= int(now) else None


def explain_waiting(record: JobRecord, job_id: str, runs: Sequence[RunReport], lookup: Lookup) -> Waiting:
    """`runs` are those that the job has had."""
    job, spec = record.job, record.job.spec
    waiting = Waiting(
        reason=spec.reason,
        reason_text=record.reason_text,
        cause=spec.cause,
        explanation=explain_reason(spec, job_id),
        earliest_start=lookup.shown_time(_earliest_start(job, lookup)),
        expected_start=lookup.shown_time(expected_start(job, lookup.now)),
        licenses=awaited_licenses(spec, lookup),
    )
    waiting.obstacles = _own_obstacles(record, waiting, runs, lookup)
    if waiting.obstacles:
        waiting.explanation = waiting.obstacles[0].text
    if spec.state == "pending":
        _add_prospects(waiting, record, job_id, lookup)
    if spec.restarts and not spec.cron:
        waiting.requeued = why_requeued(runs[-1] if runs else None)
    return waiting


def _earliest_start(job: Job, lookup: Lookup) -> int | None:
    start = job.eligible
    if job.spec.reason == "Reservation":
        start = next((r.start for r in lookup.reservations() or () if r.name == job.spec.reservation), None)
    return start if start and start > lookup.now else None


def _own_obstacles(
    record: JobRecord, waiting: Waiting, runs: Sequence[RunReport], lookup: Lookup
) -> list[Obstacle]:
    """What keeps the job out of the queue, whatever the cluster has free."""
    job, spec = record.job, record.job.spec
    found = []
    if spec.cause == "held":
        found.append(Obstacle("held", waiting.explanation))
    if spec.cause == "dependency" or record.dependency:
        waiting.dependencies = list(awaited_jobs(record, lookup))
        waiting.any_dependency_suffices = any_suffices(record)
        usual = waiting.explanation if spec.cause == "dependency" else "It waits for another job."
        found.append(Obstacle("dependency", dead_end(record, lookup) or usual))
    is_after_requeue = (
        spec.restarts and not spec.cron and (job.eligible or 0) - (job.submit or 0) <= _REQUEUE_DELAY
    )
    if spec.reason == "BeginTime" and is_after_requeue:
        why = why_requeued(runs[-1] if runs else None)
        found.append(Obstacle("deferred", f"{why} Slurm pauses before it starts a requeued job again."))
    elif spec.cause == "deferred" and not competes(spec.reason, spec.cause):
        found.append(Obstacle("deferred", waiting.explanation))
    elif (job.eligible or 0) > lookup.now:
        found.append(Obstacle("deferred", "Its begin time has not come yet."))
    return found


def _add_prospects(waiting: Waiting, record: JobRecord, job_id: str, lookup: Lookup) -> None:
    spec = record.job.spec
    is_queued = not waiting.obstacles
    is_for_later = any(obstacle.kind != "held" for obstacle in waiting.obstacles)
    prospects = [prospect_in(pool, record, lookup, with_use=is_queued) for pool in spec.partitions]
    seen = [found for prospect in prospects for found in prospect.obstacles]
    if is_for_later:  # the nodes will have other jobs by then
        seen = [found for found in seen if found.kind != "nodes"]
    waiting.limits = limits.distinct(limit for prospect in prospects for limit in prospect.exceeded)
    unseen = _unseen_cause(waiting, spec, prospects) if is_queued else []
    if competes(spec.reason, spec.cause) and is_queued:
        waiting.ahead = [jobs_ahead(record, pool, lookup) for pool in spec.partitions]
    is_first = not any(ahead.jobs for ahead in waiting.ahead)
    waiting.obstacles = list(dict.fromkeys([*waiting.obstacles, *unseen, *seen]))
    if is_queued and (cause := _first_cause(spec, unseen, prospects)):
        waiting.explanation = cause.text
    if not is_first:
        waiting.obstacles.append(Obstacle("queue", "Other jobs are offered its nodes first."))
    for prospect in prospects:
        prospect.obstacles += unseen
        if prospect.fits and is_queued and is_first and spec.reason not in _NO_VERDICT:
            prospect.unchecked.append("why Slurm found no room when it last looked")
    if not is_for_later:
        waiting.room = [_room(prospect, spec) for prospect in prospects if prospect.space]
        waiting.unavailable_nodes = _unavailable_nodes(prospects)
    if is_queued and not unseen and not (is_first and any(prospect.fits for prospect in prospects)):
        barred = [prospect for prospect in prospects if prospect.fits is False]
        changes = changes_for(record, job_id, barred, lookup)
        # To a job that may fit as it is, only a change that starts it is of use.
        waiting.changes = [change for change in changes if change.starts_now or barred == prospects]


def _first_cause(spec: JobSpec, unseen: Sequence[Obstacle], prospects: Sequence[Prospect]) -> Obstacle | None:
    """What says more than Slurm's reason. A job waits for it only if each of its partitions has one."""
    if unseen:
        return unseen[0]
    firsts = [prospect.obstacles[0] for prospect in prospects if prospect.obstacles]
    only_for_room = spec.cause == "capacity" and any(found.kind == "nodes" for found in firsts)
    return firsts[0] if len(firsts) == len(prospects) and not only_for_room else None


def _unseen_cause(waiting: Waiting, spec: JobSpec, prospects: Sequence[Prospect]) -> list[Obstacle]:
    """Slurm's own reason, where nothing that was checked bears it out. No change is known to remove it."""
    if competes(spec.reason, spec.cause):
        return []
    if limits.names_a_limit(spec.reason):
        in_force = [limit for prospect in prospects for limit in prospect.limits]
        named = limits.distinct(limits.holding_limits(spec, in_force))
        if named and all(limit in waiting.limits for limit in named):
            return []
        waiting.limits = limits.distinct([*named, *waiting.limits])
        if named:
            return [Obstacle("limit", limits.describe(limit, spec)) for limit in named]
    kinds = {found.kind for prospect in prospects for found in prospect.obstacles}
    is_about_partition = spec.reason.startswith("Partition") or spec.reason.endswith("NotAllowed")
    if (is_about_partition and "partition" in kinds) or (
        spec.reason.startswith("QOSMin") and "limit" in kinds
    ):
        return []
    if spec.reason in ("PartitionConfig", "BadConstraints") and "nodes" in kinds:
        return []
    return [Obstacle("limit" if spec.cause == "limit" else "other", waiting.explanation)]


def _room(prospect: Prospect, spec: JobSpec) -> Room:
    assert prospect.space
    needed, roomy = even_share(spec), prospect.space.roomy
    is_barred = any(found.kind != "nodes" for found in prospect.obstacles)
    # Some nodes may have room while the job cannot start, as when it needs more of them.
    is_short = not prospect.unchecked and roomy < spec.resources.get("node", 1) and not is_barred
    return Room(
        partition=prospect.pool,
        needed_per_node=needed,
        most_idle={name: max((fit.idle[name] for fit in prospect.space.fits), default=0) for name in needed},
        nodes_with_room=None if prospect.fits is None else roomy if prospect.fits or is_short else 0,
        fits=prospect.fits,
        unchecked=list(dict.fromkeys(prospect.unchecked)) if prospect.fits is None else [],
    )


def _unavailable_nodes(prospects: Sequence[Prospect]) -> list[UnavailableNode]:
    """Of the nodes that the job could otherwise use."""
    nodes = {fit.node.name: fit.node for one in prospects if one.space for fit in one.space.fits}
    return [
        UnavailableNode(name=node.name, state=node_state(node), reason=node.reason)
        for node in nodes.values()
        if not is_available(node)
    ]
