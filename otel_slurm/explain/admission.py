"""Whether the rules of a partition, and the settings of the site, let a job start there."""

from collections.abc import Iterator, Sequence

from otel_slurm.explain.need import Need
from otel_slurm.explain.report import Obstacle
from otel_slurm.model import words
from otel_slurm.model.cluster import Partition
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.scheduling import JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.formats.gres import SLICES

_UNMODELLED_SELECTION = {"socket", "socket_memory", "board", "board_memory", "enforce_binding_gres"}


def broken_rules(
    spec: JobSpec,
    need: Need,
    partition: Partition,
    rules: PartitionRules,
    qos: QosRules,
    accounts: Sequence[str],
) -> Iterator[Obstacle]:
    """`qos` is the job's, whose flags may lift a partition's limits. `accounts` is its lineage."""

    def broken(text: str) -> Obstacle:
        return Obstacle("partition", text)

    name, nodes = partition.name, words.counted(need.nodes, "node")
    if partition.state not in ("up", None):
        yield broken(f"Partition {name} is {partition.state}.")
    is_unlisted = accounts and rules.allowed_accounts and set(accounts).isdisjoint(rules.allowed_accounts)
    if is_unlisted or (spec.account in rules.denied_accounts and not rules.allowed_accounts):
        yield broken(f"Partition {name} does not allow account {spec.account}.")
    if all(q not in rules.allowed_qos if rules.allowed_qos else q in rules.denied_qos for q in spec.qos):
        yield broken(f"Partition {name} does not allow QOS {words.either(spec.qos)}.")
    if exceeds_time(need, partition, qos):
        asked, most = words.duration(need.seconds), words.duration(partition.max_time or 0)
        yield broken(f"Its time limit is {asked}, and partition {name} allows at most {most}.")
    most_nodes = partition.max_nodes
    if most_nodes is not None and need.nodes > most_nodes and "partitionmaxnodes" not in qos.flags:
        yield broken(f"It asks for {nodes}, and partition {name} allows at most {most_nodes:,}.")
    if need.most_nodes < rules.least_nodes and "partitionminnodes" not in qos.flags:
        yield broken(f"It asks for {nodes}, and partition {name} needs at least {rules.least_nodes:,}.")


def exceeds_time(need: Need, partition: Partition, qos: QosRules) -> bool:
    is_longer = partition.max_time is not None and need.seconds > partition.max_time
    return is_longer and "partitiontimelimit" not in qos.flags


def unmodelled(
    spec: JobSpec, need: Need, partition: Partition, rules: PartitionRules, site: SchedulerSettings | None
) -> Iterator[str]:
    """What the job or the site uses that could keep the job off nodes that seem to have room."""
    has_gpus = "gpu" in spec.resources
    if any(sign in spec.constraints for sign in "[*!"):
        yield "counts or brackets in --constraint"
    if any(name in spec.resources for name in SLICES):
        yield "shards or MPS"
    if len(spec.qos) > 1:
        yield "a choice of QOS"
    if partition.state is None:
        yield "the partition's state, which this API does not show"
    if partition.depends_on_its_jobs or partition.whole_blocks or partition.exclusive == "user":
        yield f"how partition {partition.name} shares its nodes"
    if need.nodes < rules.least_nodes or need.most_nodes > (partition.max_nodes or need.most_nodes) > 0:
        yield f"the number of nodes that partition {partition.name} would give it"
    if _exceeds_memory(spec, need, rules):
        yield f"the most memory that partition {partition.name} allows"
    if has_gpus and (rules.has_gpu_defaults or (site and site.has_gpu_defaults)):
        yield "DefCpuPerGPU or DefMemPerGPU"
    if _UNMODELLED_SELECTION & {*rules.select_parameters, *(site.select_parameters if site else ())}:
        yield "the site's SelectTypeParameters"
    if site and site.has_mcs:
        yield "MCS labels"
    if site and site.topology not in ("", "tree"):
        yield "the topology of the network"


def _exceeds_memory(spec: JobSpec, need: Need, rules: PartitionRules) -> bool:
    """Slurm then gives the job more CPUs, or does not start it."""
    if not (rules.most_memory_per_cpu or rules.most_memory_per_node):
        return False
    if not need.memory or need.whole_nodes:
        return True
    memory, cpus = spec.resources.get("memory", 0), spec.resources.get("cpu", 1)
    return memory > (rules.most_memory_per_cpu or memory) * cpus or need.share(memory) > (
        rules.most_memory_per_node or memory
    )


def may_move(
    spec: JobSpec,
    options: JobOptions,
    own: PartitionRules,
    other: PartitionRules,
    partition: Partition,
    accounts: Sequence[str],
) -> bool:
    """Whether the user is sure to be let into another partition, with the request as it is."""
    return (
        other.shows_flags
        and not (partition.restricted or other.limits_submit_hosts)
        and spec.user != "root"  # DisableRootJobs
        and (not other.allowed_groups or options.group in other.allowed_groups)
        # Only from 23.02 on do these two lists hold for the accounts below.
        and (not other.allowed_accounts or spec.account in other.allowed_accounts)
        and {spec.account, *accounts}.isdisjoint(other.denied_accounts)
        and other.default_memory == own.default_memory
    )
