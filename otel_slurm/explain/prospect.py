"""Everything that stands between a job and a start in one partition.

A prospect has three outcomes. An obstacle is something that was seen to be in the way. What is unchecked may
or may not be. Only with neither does the job fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_slurm.explain import admission, limits
from otel_slurm.explain.licenses import lacking_licenses, unchecked_licenses
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.need import Need, names_any_gpu, need_of
from otel_slurm.explain.report import HoldingLimit, Obstacle
from otel_slurm.explain.room import Space, space_for
from otel_slurm.model.accounts import Limit
from otel_slurm.model.cluster import Partition, SlurmSettings
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.names import NONE
from otel_slurm.model.scheduling import Bounds, JobOptions, PartitionRules, QosRules


@dataclass
class Prospect:
    pool: str
    obstacles: list[Obstacle] = field(default_factory=list)  # in the order in which Slurm meets them
    unchecked: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)  # those that are in force
    exceeded: list[HoldingLimit] = field(default_factory=list)
    space: Space | None = None

    @property
    def fits(self) -> bool | None:
        return False if self.obstacles else None if self.unchecked else True


def prospect_in(pool: str, record: JobRecord, lookup: Lookup, with_use: bool = True) -> Prospect:
    """`record` may be a changed copy of the job's. `with_use` is as for `Lookup.bounds`."""
    spec, options, prospect = (
        record.job.spec,
        lookup.options(record) or _unread(record.job.spec),
        Prospect(pool),
    )
    partition = next((found for found in lookup.partitions() or () if found.name == pool), None)
    rules = (lookup.partition_rules() or {}).get(pool)
    if not (partition and rules):
        prospect.unchecked.append(f"the rules of partition {pool}, which could not be read")
        partition, rules = Partition(pool, "up", None, None), PartitionRules(name=pool)
    view = lookup.nodes()
    need = need_of(spec, options, partition, view.config if view else SlurmSettings())
    has_accounting = spec.qos != (NONE,)
    bounds = lookup.bounds(record, rules, with_use) if has_accounting else Bounds([], [], True)
    classes = lookup.qos_rules() if has_accounting else {}
    if bounds is None or classes is None:
        prospect.unchecked.append("its limits, which could not be read")
    own_qos = (classes or {}).get(spec.qos[0], QosRules())

    accounts = bounds.accounts if bounds else ()
    prospect.obstacles += admission.broken_rules(spec, need, partition, rules, own_qos, accounts)
    if admission.exceeds_time(need, partition, own_qos):
        prospect.exceeded.append(limits.partition_time(partition, spec))
    if spec.reservation:  # there, what is idle for everyone says nothing
        prospect.unchecked.append(f"the room in reservation {spec.reservation}")
    elif not partition.is_closed:
        prospect.space = space_for(need, pool, lookup)
    site = lookup.scheduler_settings()
    if bounds and (not site or "limits" in site.enforced):
        if has_accounting and "root" not in bounds.accounts:  # as under PrivateData
            prospect.unchecked.append(f"the limits of the accounts above {spec.account}")
        order = limits.qos_order(spec.qos, rules.qos, own_qos)
        prospect.limits = limits.in_force(bounds.limits, order)
        _add_limits(prospect, record, need, [(classes or {}).get(name, QosRules()) for name in order])
    if "a choice of licences" not in options.others:
        prospect.obstacles += lacking_licenses(spec, lookup)
    if prospect.space:
        prospect.obstacles += prospect.space.obstacles
        prospect.unchecked += prospect.space.unchecked
        if need.may_be_limited and prospect.space.is_spread:
            prospect.unchecked.append("whether it may have more nodes, which Slurm does not show yet")
    prospect.unchecked += [
        *options.others,
        *admission.unmodelled(spec, need, partition, rules, site),
        *unchecked_licenses(spec, lookup),
        *_other_doubts(record, need, rules, prospect, lookup),
    ]
    return prospect


def _unread(spec: JobSpec) -> JobOptions:
    """What the job list alone tells, as in a recording."""
    tasks = max(spec.placement.tasks if spec.placement else 1, spec.resources.get("node", 1))
    return JobOptions(
        cpus_per_task=max(1, spec.resources.get("cpu", 1) // tasks),
        others=("the job's options, which could not be read",),
    )


def _add_limits(prospect: Prospect, record: JobRecord, need: Need, classes: list[QosRules]) -> None:
    spec, space = record.job.spec, prospect.space
    # Slurm counts what it would give the job, which may be more than the job asks for.
    threads = max((fit.node.cpus_per_core for fit in space.fits), default=1) if space else 1
    may_grow = need.whole_nodes or need.memory == 0 or bool(space and space.is_spread)
    for limit in prospect.limits:
        held = limits.with_request(limit, spec)
        if limits.is_exceeded(held):
            prospect.exceeded.append(held)
            prospect.obstacles.append(Obstacle("limit", limits.describe(held, spec)))
        elif limits.may_hold(held, None if may_grow else threads, names_any_gpu(spec)):
            prospect.unchecked.append(f"{limit.name} of {limit.scope} {limit.owner}")
    prospect.obstacles += limits.unmet_minimums(spec, classes)
    if any(qos.has_factors or qos.flags & {"relative", "requiresreservation"} for qos in classes):
        prospect.unchecked.append("the factors and flags of its QOS")


def _other_doubts(
    record: JobRecord, need: Need, rules: PartitionRules, prospect: Prospect, lookup: Lookup
) -> Iterator[str]:
    space, site = prospect.space, lookup.scheduler_settings()
    if record.identity.leader:
        yield "the job's other components"
    if "%" in record.identity.array_tasks:
        yield "the array's limit on running tasks"
    if not lookup.nodes() or lookup.reservations() is None or lookup.hides_reservations():
        yield "nodes or reservations that could not be read"
    if not space:
        return
    if (need.nodes > 1 or space.is_spread) and (not site or site.topology or rules.has_topology):
        yield "the topology of the network"
    sharing = {
        pool.name for pool in lookup.partitions() or () if pool.jobs_per_cpu > 1 or pool.forces_sharing
    }
    busy = [fit.node for fit in space.fits if fit.sure_tasks and fit.node.allocated_cpus]
    if any(sharing.intersection(node.partitions) for node in busy):
        yield "the jobs of a partition with OverSubscribe on the same nodes"
