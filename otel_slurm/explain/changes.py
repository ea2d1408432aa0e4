"""Looks for a change to a job's request with which it fits now."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from otel_slurm.explain.admission import may_move
from otel_slurm.explain.ahead import jobs_ahead
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.node_fit import TIME_TO_START
from otel_slurm.explain.prospect import Prospect, prospect_in
from otel_slurm.explain.report import Change
from otel_slurm.model import words
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.names import ANY, NONE

_TIME_TO_ACT = 300  # seconds in which the user may still make the change
_SHORTEST_TIME = 600
_PARTITIONS_OFFERED = 3
_PARTITIONS_TRIED = 10  # each is a query for its limits
_GPU_COUNTS_TRIED = 16


def changes_for(record: JobRecord, job_id: str, prospects: list[Prospect], lookup: Lookup) -> list[Change]:
    """`prospects` are those of its own partitions in which it cannot start."""

    def change(option: str, update: str | None, pool: str) -> Change:
        ahead = jobs_ahead(record, pool, lookup)
        command = update and f"scontrol update jobid={job_id} {update}"
        return Change(
            option=option, command=command, partition=pool, starts_now=ahead.jobs == 0 and ahead.complete
        )

    found = []
    for prospect in prospects:
        if seconds := _shorter_time(record, prospect, lookup):
            time = words.slurm_time(seconds)
            found.append(change(f"--time={time}", f"timelimit={time}", prospect.pool))
        if fewer := _fewer_gpus(record, prospect.pool, lookup):
            found.append(change(*fewer, prospect.pool))
    for pool in islice(_other_partitions(record, lookup), _PARTITIONS_OFFERED):
        found.append(change(f"--partition={pool}", f"partition={pool}", pool))
    return found


def _with(record: JobRecord, **changes: Any) -> JobRecord:
    return replace(record, job=replace(record.job, spec=replace(record.job.spec, **changes)))


def _shorter_time(record: JobRecord, prospect: Prospect, lookup: Lookup) -> int | None:
    """The longest that ends before a reservation, or that a limit allows."""
    gaps = [(r.start or 0) - lookup.now - TIME_TO_START - _TIME_TO_ACT for r in lookup.reservations() or ()]
    allowed = [limit.value for limit in prospect.exceeded if limit.resource == "time"]
    times = {int(gap) // 300 * 300 for gap in gaps if gap >= _SHORTEST_TIME} | set(map(int, allowed))
    for seconds in sorted(times, reverse=True):
        is_shorter = seconds < (record.job.spec.time_limit or seconds + 1)
        if is_shorter and prospect_in(prospect.pool, _with(record, time_limit=seconds), lookup).fits:
            return seconds
    return None


def _fewer_gpus(record: JobRecord, pool: str, lookup: Lookup) -> tuple[str, str | None] | None:
    """The option for the most that fit, and what `scontrol update` takes for it."""
    spec = record.job.spec
    if len(spec.gpus) != 1 or not (placement := spec.placement) or placement.memory_per == "gpu":
        return None
    [(kind, total)] = spec.gpus.items()
    per_node, nodes = dict(placement.devices_per_node), spec.resources.get("node", 1)
    asked = per_node.get(("gpu", kind))
    if per_node.keys() - {("gpu", kind)}:
        return None
    prefix = "" if kind == ANY else f"{kind}:"
    for number in islice(range((asked or total) - 1, 0 if asked else nodes - 1, -1), _GPU_COUNTS_TRIED):
        gpus = number * nodes if asked else number
        fewer = _with(
            record,
            resources={**spec.resources, "gpu": gpus},
            gpus={kind: gpus},
            placement=placement._replace(devices_per_node=((("gpu", kind), number),) if asked else ()),
        )
        if prospect_in(pool, fewer, lookup).fits:
            # Slurm takes no change of a waiting job's --gpus.
            gres = f"gres=gpu:{prefix}{number}"
            return (f"--{gres}", gres) if asked else (f"--gpus={prefix}{number}", None)
    return None


def _other_partitions(record: JobRecord, lookup: Lookup) -> Iterator[str]:
    spec, options, rules = record.job.spec, lookup.options(record), lookup.partition_rules() or {}
    if not options or not (own := rules.get(spec.partitions[0])) or not (view := lookup.nodes()):
        return
    with_room = {pool for node in view.nodes if node.allocated_cpus < node.cpus for pool in node.partitions}
    others = [
        partition
        for partition in lookup.partitions() or ()
        if partition.name in with_room.intersection(rules).difference(spec.partitions)
        and may_move(spec, options, own, rules[partition.name], partition, ())
    ]
    for partition in others[:_PARTITIONS_TRIED]:
        other = rules[partition.name]
        if spec.qos != (NONE,):
            bounds = lookup.bounds(record, other, with_use=True)
            if not (bounds and bounds.has_association):
                continue
            if not may_move(spec, options, own, other, partition, bounds.accounts):
                continue
        prospect = prospect_in(partition.name, record, lookup)
        is_billed_otherwise = other.billing_weights != own.billing_weights and any(
            limit.resource == "billing" for limit in prospect.limits
        )
        # A partition that may be exclusive without saying so is sure to have room only on empty nodes.
        fits = prospect.space.fits if prospect.space else []
        may_be_full = not partition.sharing_known and any(
            f.sure_tasks and f.node.allocated_cpus for f in fits
        )
        if prospect.fits and not (is_billed_otherwise or may_be_full):
            yield partition.name
