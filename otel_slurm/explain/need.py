"""What a pending job needs of its nodes."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.model.cluster import Partition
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

    @property
    def has_gpus(self) -> bool:
        return "gpu" in self.devices_per_node or "gpu" in self.devices_per_job

    def share(self, amount: int) -> int:
        """What each node gives if the job is spread evenly."""
        return -(-amount // self.nodes)


def need_of(spec: JobSpec, options: JobOptions, partition: Partition, whole_nodes: bool) -> Need:
    """`whole_nodes` is the site's setting."""
    placement = spec.placement or Placement()
    nodes = max(placement.nodes, spec.resources.get("node", 1))
    tasks = max(nodes, -(-spec.resources.get("cpu", 1) // options.cpus_per_task))
    per_node: Counter[str] = Counter()
    for (name, kind), number in placement.devices_per_node:
        per_node.update(dict.fromkeys({name, words.typed(name, kind)}, number))
    per_job = {
        name: number
        for name, number in words.by_type(spec.resources, spec.gpus).items()
        if name not in ("cpu", "memory", "node", *per_node) and not name.startswith("license/")
    }
    memory_per = "gpu" if placement.memory_per == "gpu" else options.memory_per or placement.memory_per
    return Need(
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
        whole_nodes=options.exclusive or whole_nodes or partition.exclusive == "node",
        required=frozenset(expand_hosts(placement.required)),
        excluded=frozenset(expand_hosts(options.excluded)),
        constraints=spec.constraints,
        seconds=options.least_time or spec.time_limit or partition.max_time or _YEAR,
    )


def may_take_more_nodes(need: Need, spec: JobSpec, version: str | None) -> bool:
    """Whether Slurm may have made up the job's most nodes.

    Until the scheduler has tried the job, Slurm 23.11 to 25.11 shows `-n 6` just as it shows `-N 1 -n 6`.
    """
    return (
        "23.11" <= (version or "") < "26.05"
        and spec.reason != "Resources"
        and len(need.required) <= need.nodes == need.most_nodes < need.tasks
        and (need.cpus_per_task, need.tasks_per_node) == (1, 0)
    )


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
