"""What each job really uses on this node.

A job that has ended has its final values in one more reading. Its next run would have the same series, and so
waits for the reading after that.
"""

from collections.abc import Iterator, Sequence

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Key, Point, Q
from otel_slurm.model.node_jobs import UNKNOWN, JobGpu, NodeJob
from otel_slurm.support.grouping import group_by
from otel_slurm.view.node import NodeView

family = Family("node_jobs", "What each job uses on the node: new series with every job.")

_JOB = ("node", "job_id", "user", *Q)
_GPU = (*_JOB, "gpu_uuid")

CPU_TIME = family.counter(
    "slurm.node.job.cpu.time", "s", _JOB, "CPU time used by all the job's processes, ended ones too."
)
CPU_LIMIT = family.gauge("slurm.node.job.cpu.limit", "{cpu}", _JOB, "CPUs held on this node.")
MEMORY = family.gauge(
    "slurm.node.job.memory.usage", "By", _JOB, "Memory in use, without cache that can be reclaimed."
)
MEMORY_PEAK = family.gauge(
    "slurm.node.job.memory.usage.peak", "By", _JOB, "The largest sample so far of the memory in use."
)
CACHE = family.gauge("slurm.node.job.memory.cache", "By", _JOB, "Cache that can be reclaimed.")
PEAK = family.gauge("slurm.node.job.memory.peak", "By", _JOB, "The kernel's peak, which includes cache.")
MEMORY_LIMIT = family.gauge(
    "slurm.node.job.memory.limit",
    "By",
    _JOB,
    "The memory that the kernel allows. Absent without ConstrainRAMSpace.",
)
OOM_KILLS = family.counter(
    "slurm.node.job.oom_kills", "{process}", _JOB, "Processes that the kernel killed for lack of memory."
)
GPU_INFO = family.amount(
    "slurm.node.job.gpu.info",
    "",
    (*_GPU, "gpu_index", "gpu_type"),
    "1 for each GPU or MIG instance that the job holds or uses. The index is Slurm's.",
)
GPU_UTILIZATION = family.gauge(
    "slurm.node.job.gpu.utilization.ratio",
    "1",
    _GPU,
    "The part of the time since the previous reading in which a kernel ran. Absent for MIG and shared GPUs.",
)
GPU_BUSY_TIME = family.counter(
    "slurm.node.job.gpu.busy.time",
    "s",
    _GPU,
    "Utilization summed over time, since the agent first saw the job. Absent for MIG and shared GPUs.",
)
GPU_MEASURED_TIME = family.counter(
    "slurm.node.job.gpu.measured.time",
    "s",
    _GPU,
    "The time over which `busy.time` was summed. Their ratio is the job's mean utilization.",
)
GPU_MEMORY = family.gauge(
    "slurm.node.job.gpu.memory.usage", "By", _GPU, "On a shared GPU, that of the job's own processes."
)
GPU_ENERGY = family.counter(
    "slurm.node.job.gpu.energy.joules",
    "",
    _GPU,
    "Since the agent first saw the job on this GPU. Absent for MIG and shared GPUs.",
)


# Before the CPU and memory series, so that the budget cuts these last.
@family.reads("gpus")
def measure_gpus(context: FamilyContext) -> Iterator[Item]:
    def points(_: str, gpus: Sequence[JobGpu]) -> Iterator[Point]:
        for gpu in gpus:
            key = (*_key(gpu.job, context.view.this_node), gpu.uuid)
            index = UNKNOWN if gpu.index is None else str(gpu.index)
            yield GPU_INFO, (*key, index, gpu.type), 0 if gpu.job.end else 1
            values = {
                GPU_UTILIZATION: gpu.utilization,
                GPU_BUSY_TIME: gpu.busy_time,
                GPU_MEASURED_TIME: gpu.measured_time,
                GPU_MEMORY: gpu.memory,
                GPU_ENERGY: gpu.energy,
            }
            yield from ((metric, key, value) for metric, value in values.items() if value is not None)

    gpus = (gpu for gpu in context.view.this_node.named_gpus if not gpu.job.is_rerun)
    yield Foldable(group_by(gpus, lambda gpu: _name(gpu.job)), points, len)


@family.reads("cgroups")
def measure_jobs(context: FamilyContext) -> Iterator[Item]:
    def points(job: NodeJob) -> Iterator[Point]:
        key, usage = _key(job, context.view.this_node), job.usage
        values = {
            CPU_TIME: usage.cpu_time,
            CPU_LIMIT: job.cpus_held,
            MEMORY: usage.memory,
            MEMORY_PEAK: job.memory_peak,
            CACHE: usage.cache,
            PEAK: usage.memory_peak,
            MEMORY_LIMIT: usage.memory_limit,
            OOM_KILLS: usage.oom_kills,
        }
        return ((metric, key, value) for metric, value in values.items() if value is not None)

    # A job has two parts where two slurmd of this host report under one name.
    jobs = group_by((job for job in context.view.this_node.named_jobs if not job.is_rerun), _name)
    yield Foldable(
        jobs,
        lambda _, parts: (point for job in parts for point in points(job)),
        lambda parts: sum(job.cpus_held or 0 for job in parts),
    )


def _key(job: NodeJob, node: NodeView) -> Key:
    return job.node, job.id, job.identity.user, node.queue_of(job), job.identity.partition, job.identity.qos


def _name(job: NodeJob) -> str:
    return f"{job.node}/{job.id}"
