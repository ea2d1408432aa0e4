"""What each queue holds on this node, and what it uses. No job ids, so the series are few and they last."""

from collections.abc import Iterator, Sequence
from typing import get_args

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Key, Point, Q
from otel_slurm.model.node_jobs import GpuState, JobGpu, NodeJob
from otel_slurm.support.grouping import group_by, joined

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
    "CPUs, memory in bytes, and GPUs or MIG instances held. Shards and MPS do not count as GPUs.",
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

    node = context.view.this_node
    yield Foldable(group_by(node.jobs, node.queue_of), points, len, joined)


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

    node = context.view.this_node
    yield from ((ALL_GPUS, (node.name, state), node.gpu_states.get(state, 0)) for state in get_args(GpuState))
    held = (gpu for gpu in node.gpus if not gpu.job.end)
    by_queue = group_by(held, lambda gpu: node.queue_of(gpu.job))
    yield Foldable(by_queue, points, len, joined)


def _key(queue: str, job: NodeJob) -> Key:
    return job.node, queue, job.identity.partition, job.identity.qos
