"""What a pending job needs of its nodes."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.model.cluster import Partition, SlurmSettings
from otel_slurm.model.jobs import JobSpec, Placement
from otel_slurm.model.names import ANY
from otel_slurm.model.scheduling import JobOptions
from otel_slurm.slurm.formats.hostlist import expand_hosts

_YEAR = 365 * 86400  # how long Slurm expects a job without a limit to run


class Need(NamedTuple):
    nodes: int  # the fewest
    most_nodes: int
    tasks: int
    cpus_per_task: int
    tasks_per_node: int  # the most; 0 for any number
    least_cpus: int  # on each node
    memory: int | None  # for each `memory_per`; 0 is all of a node's
    memory_per: str
    devices_per_node: Mapping[str, int]  # by names such as gpu and gpu:a100
    devices_per_job: Mapping[str, int]
    whole_nodes: bool
    required: frozenset[str]
    excluded: frozenset[str]
    constraints: str
    seconds: int
    may_be_limited: bool = False  # to `nodes`, for Slurm does not show whether it may have `most_nodes`

    @property
    def has_gpus(self) -> bool:
        return "gpu" in self.devices_per_node or "gpu" in self.devices_per_job

    def share(self, amount: int) -> int:
        """What each node gives if the job is spread evenly."""
        return -(-amount // self.nodes)


def need_of(spec: JobSpec, options: JobOptions, partition: Partition, site: SlurmSettings) -> Need:
    placement, version = spec.placement or Placement(), site.version or ""
    nodes = _fewest_nodes(spec, options, version)
    tasks = max(nodes, _tasks(spec, options))
    per_node: Counter[str] = Counter()
    for (name, kind), number in placement.devices_per_node:
        per_node.update(dict.fromkeys({name, words.typed(name, kind)}, number))
    per_job = {
        name: number
        for name, number in words.by_type(spec.resources, spec.gpus).items()
        if name not in ("cpu", "memory", "node", *per_node) and not name.startswith("license/")
    }
    memory_per = "gpu" if placement.memory_per == "gpu" else options.memory_per or placement.memory_per
    need = Need(
        nodes=nodes,
        most_nodes=max(nodes, min(tasks, options.most_nodes or tasks)),
        tasks=tasks,
        cpus_per_task=options.cpus_per_task,
        tasks_per_node=options.tasks_per_node,
        least_cpus=max(options.least_cpus, options.cpus_per_task),
        memory=placement.memory,
        memory_per=memory_per or "node",
        devices_per_node=per_node,
        devices_per_job=per_job,
        whole_nodes=options.exclusive or site.whole_nodes or partition.exclusive == "node",
        required=frozenset(expand_hosts(placement.required)),
        excluded=frozenset(expand_hosts(options.excluded)),
        constraints=spec.constraints,
        seconds=options.least_time or spec.time_limit or partition.max_time or _YEAR,
    )
    return _without_limit(need, partition) if _may_have_no_limit(need, spec, options, version) else need


def _fewest_nodes(spec: JobSpec, options: JobOptions, version: str) -> int:
    """Slurm's estimate, without what that can add to the job's true need."""
    estimate = spec.placement.nodes if spec.placement else 1
    if "" < version < "23.02" and options.cpus_per_task > 1 and not options.tasks_per_node:
        estimate -= 1  # it rounds up once too often
    return max(spec.resources.get("node", 1), min(estimate, _tasks(spec, options)))


def _tasks(spec: JobSpec, options: JobOptions) -> int:
    return -(-spec.resources.get("cpu", 1) // options.cpus_per_task)


def _may_have_no_limit(need: Need, spec: JobSpec, options: JobOptions, version: str) -> bool:
    """Whether the job may have been submitted without --nodes.

    From 23.11 on, a job that the scheduler has not tried yet shows its fewest nodes as its most. Slurm
    26.05 does so only for a job without --ntasks.
    """
    return options.most_nodes is None or (
        version >= "23.11"
        and spec.reason != "Resources"
        and (options.most_nodes, options.cpus_per_task, options.tasks_per_node) == (need.nodes, 1, 0)
        and (version < "26.05" or need.tasks == need.nodes)
    )


def _without_limit(need: Need, partition: Partition) -> Need:
    """A job without --nodes may take a node for each task, or without --ntasks for each of its --gpus."""
    may_lack_ntasks = need.tasks == need.nodes * (need.tasks_per_node or 1)
    most = max(need.tasks, need.devices_per_job.get("gpu", 0) if may_lack_ntasks else 0)
    most = min(most, partition.max_nodes or most)
    if most <= need.most_nodes or len(need.required) > need.most_nodes:
        return need
    return need._replace(most_nodes=most, may_be_limited=True)


def even_share(spec: JobSpec) -> dict[str, int]:
    """Of each resource, what some node must give, unless the job gets more nodes than it asks for."""
    nodes = spec.resources.get("node", 1)
    return {
        name: -(-number // nodes)
        for name, number in words.with_gpu_types(spec.resources, spec.gpus).items()
        if name != "node" and not name.startswith("license/")
    }


def names_any_gpu(spec: JobSpec) -> bool:
    """Whether Slurm chooses the type of some of its GPUs."""
    return ANY in spec.gpus
