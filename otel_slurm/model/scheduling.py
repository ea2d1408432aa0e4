"""What decides where a pending job may run, beyond what the metrics read of jobs and partitions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from otel_slurm.model.accounts import Limit


class JobOptions(Struct, frozen=True, kw_only=True):
    """What a job asks of its nodes, beside its `Placement`."""

    cpus_per_task: int = 1
    tasks_per_node: int = 0  # 0 if it does not say
    least_cpus: int = 1  # on each node
    most_nodes: int | None = None
    least_time: int | None = None  # --time-min
    excluded: str = ""  # a host list
    exclusive: bool = False
    memory_per: str = ""  # "cpu", "gpu" or "node"
    group: str = ""
    others: tuple[str, ...] = ()  # further options that bear on its nodes, as users type them


class PartitionRules(Struct, frozen=True, kw_only=True):
    """Who may use a partition, and for what. An empty list of those allowed allows all."""

    name: str
    tier: int = 1
    qos: str = ""
    least_nodes: int = 0
    allowed_accounts: tuple[str, ...] = ()
    denied_accounts: tuple[str, ...] = ()
    allowed_qos: tuple[str, ...] = ()
    denied_qos: tuple[str, ...] = ()
    allowed_groups: tuple[str, ...] = ()
    limits_submit_hosts: bool = False  # AllocNodes
    most_memory_per_cpu: int | None = None
    most_memory_per_node: int | None = None
    # These two are only compared between partitions.
    default_memory: str = ""
    billing_weights: str = ""
    has_gpu_defaults: bool = False  # DefCpuPerGPU or DefMemPerGPU
    shows_flags: bool = True  # the API lacks RootOnly and ReqResv from v0.0.39 to v0.0.44
    has_topology: bool = False
    select_parameters: tuple[str, ...] = ()


class SchedulerSettings(Struct, frozen=True, kw_only=True):
    """The lines of slurm.conf that bear on where a job may run, in lower case."""

    enforced: tuple[str, ...]  # AccountingStorageEnforce
    topology: str
    select_parameters: tuple[str, ...]
    has_gpu_defaults: bool
    has_mcs: bool


class QosRules(Struct, frozen=True, kw_only=True):
    """What a QOS has beside its limits."""

    flags: frozenset[str] = frozenset()  # as sacctmgr spells them, in lower case
    minimums: Mapping[str, int] = {}  # for each job, by names such as cpu and gpu:a100
    has_factors: bool = False  # UsageThreshold or LimitFactor


class Bounds(NamedTuple):
    """The limits that may bind a job in one partition. Some override others."""

    limits: Sequence[Limit]
    accounts: Sequence[str]  # the job's account, and those above it
    has_association: bool  # its user has one for that account and partition
