"""What each queue holds on this node, and what it uses. No job ids, so the series are few and they last."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar, get_args

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.series import Foldable, Item, Key, Point, Q
from otel_slurm.families.node.attributes import included_gpus, included_jobs, queue_of
from otel_slurm.model.node_jobs import GpuState, JobGpu, NodeJob
from otel_slurm.support.grouping import group_by

Member = TypeVar("Member")

family = Family("node_queues", "What each queue holds on the node, and what it uses; no job ids.")

USAGE = family.amount(
    "slurm.node.queue.usage",
    "",
    ("node", *Q, "resource_type"),
    "Memory in use in bytes; and CPUs and GPUs kept busy, as a mean since the previous reading.",
)
HELD = family.amount(
    "slurm.node.queue.held",
    "",
    ("node", *Q, "resource_type"),
    "CPUs, memory in bytes, and GPUs or MIG instances held. Shards and MPS are no GPUs.",
)
GPUS = family.amount(
    "slurm.node.queue.gpu.count",
    "{gpu}",
    ("node", *Q, "state"),
    "GPUs of jobs: busy, idle since the previous reading, or unknown (MIG or shared, 1 for each job).",
)
ALL_GPUS = family.amount(
    "slurm.node.gpu.count",
    "{gpu}",
    ("node", "state"),
    "All GPUs that Slurm schedules, whoever holds them: busy, idle since the previous reading, or unknown.",
)


@family.reads("cgroups")
def sum_jobs(context: FamilyContext) -> Iterator[Item]:
    def points(queue: str, jobs: Sequence[NodeJob]) -> Iterator[Point]:
        for job in jobs:
            if job.end:  # it holds nothing now, but its CPU time is a part of the mean
                if job.cpus_busy:
                    yield USAGE, (*_key(queue, job), "cpu"), job.cpus_busy
                continue
            whole_gpus = 0 if job.identity.shares_gpus else len(job.identity.gpus)
            amounts = (
                (USAGE, "cpu", job.cpus_busy),
                (USAGE, "memory", job.usage.memory),
                (HELD, "cpu", job.cpus_held),
                (HELD, "memory", job.memory_held),
                (HELD, "gpu", whole_gpus or None),
            )
            for metric, resource, amount in amounts:
                if amount is not None:
                    yield metric, (*_key(queue, job), resource), amount

    by_queue = group_by(included_jobs(context), lambda job: queue_of(job, context.settings))
    yield Foldable(by_queue, points, len, _joined)


@family.reads("gpus")
def sum_gpus(context: FamilyContext) -> Iterator[Item]:
    def points(queue: str, gpus: Sequence[JobGpu]) -> Iterator[Point]:
        for gpu in gpus:
            key = _key(queue, gpu.job)
            if gpu.utilization is None:
                yield GPUS, (*key, "unknown"), 1
            else:
                yield GPUS, (*key, "busy" if gpu.utilization else "idle"), 1
                yield USAGE, (*key, "gpu"), gpu.utilization

    node = context.snapshot.gpus
    yield from ((ALL_GPUS, (node.node, state), node.states.get(state, 0)) for state in get_args(GpuState))
    held = (gpu for gpu in included_gpus(context) if not gpu.job.end)
    by_queue = group_by(held, lambda gpu: queue_of(gpu.job, context.settings))
    yield Foldable(by_queue, points, len, _joined)


def _key(queue: str, job: NodeJob) -> Key:
    return job.node, queue, job.identity.partition, job.identity.qos


def _joined(groups: Iterable[Sequence[Member]]) -> list[Member]:
    return list(chain.from_iterable(groups))
