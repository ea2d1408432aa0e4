"""What Slurm tells a task, or the prolog, in its environment.

A user can start a process with any environment, and keeps secrets there. So only a few variables are taken
from it, and none is trusted to be short, valid or even text.
"""

import re

from otel_slurm.model.names import NONE
from otel_slurm.model.node_jobs import UNKNOWN, JobIdentity
from otel_slurm.slurm.formats.hostlist import iter_hosts

LONGEST_NAME = 128

_VARIABLE = re.compile(
    rb"\0(SLURM_JOB_(?:ID|SLUID|UID|USER|ACCOUNT|PARTITION|QOS|GPUS|CPUS_PER_NODE|NODELIST|NUM_NODES)"
    rb"(?:_(?:HET|PACK)_GROUP_[0-9]{1,3})?|SLURM_STEP_GPUS|SLURMD_NODENAME|SLURM_HET_SIZE|SLURM_CPUS_ON_NODE"
    rb"|SLURM_SHARDS_ON_NODE|CUDA_MPS_ACTIVE_THREAD_PERCENTAGE|CUDA_VISIBLE_DEVICES)=([^\0]{0,65536})"
)
_OF_COMPONENT = ("ACCOUNT", "PARTITION", "QOS", "CPUS_PER_NODE", "NODELIST")
_COUNT = re.compile(r"([1-9][0-9]{0,3})(?:\(x([0-9]{1,5})\))?")  # such as 8, or 8(x2) for two nodes
_MOST_NODES = 65536
_INDEXES = re.compile(r"[0-9]{1,3}(?:,[0-9]{1,3}){0,127}")
_UUID = re.compile(r"(?:GPU|MIG)-[0-9A-Za-z/-]{1,80}")
# These steps have all that the job holds on the node. Others may have a part of it, and inherit the batch
# script's variables, which describe another node.
WHOLE_JOB_STEPS = ("batch", "interactive")

Variables = dict[str, str]


def slurm_variables(environ: bytes) -> Variables:
    found = _VARIABLE.findall(b"\0" + environ)
    return {name.decode(): value.decode(errors="replace") for name, value in found}


def parse_environment(
    environ: bytes, job_id: str, step: str, has_accounting: bool = False
) -> JobIdentity | None:
    """What a task tells of its job. None if this is not the environment that Slurm gave the job."""
    variables = _of_job(slurm_variables(environ), job_id)
    if variables is None:
        return None
    whole_job = step in WHOLE_JOB_STEPS
    # Before 25.11, `srun --jobid` passes on neither the account nor the QOS, nor these two.
    may_have_joined = not whole_job and (
        has_accounting or not {"SLURM_JOB_CPUS_PER_NODE", "SLURM_JOB_NUM_NODES"} <= variables.keys()
    )
    account = name_in(variables, "SLURM_JOB_ACCOUNT", UNKNOWN if may_have_joined else NONE)
    per_node = variables.get("SLURM_JOB_CPUS_PER_NODE") or variables.get(
        "SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0"
    )
    return JobIdentity(
        account=account,
        partition=name_in(variables, "SLURM_JOB_PARTITION", UNKNOWN),
        qos=name_in(variables, "SLURM_JOB_QOS", UNKNOWN if account == UNKNOWN and has_accounting else NONE),
        cpus=cpus_here(variables.get("SLURM_CPUS_ON_NODE", "") if whole_job else per_node or "", variables),
        gpus=gpus_in(variables, "SLURM_JOB_GPUS" if whole_job else "SLURM_STEP_GPUS"),
        shares_gpus="SLURM_SHARDS_ON_NODE" in variables or "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" in variables,
    )


def _of_job(variables: Variables, job_id: str) -> Variables | None:
    """The variables as they apply to this job, or None if they are another job's.

    In a heterogeneous job the plain variables may be another component's, so the job's own replace them.
    """
    for name, value in variables.items():
        if name.startswith("SLURM_JOB_ID_") and value == job_id:
            group = name.removeprefix("SLURM_JOB_ID")
            own = {f"SLURM_JOB_{key}": variables.get(f"SLURM_JOB_{key}{group}") for key in _OF_COMPONENT}
            return variables | {key: text for key, text in own.items() if text is not None}
    # The components have the ids that follow the leader's.
    leader, size = variables.get("SLURM_JOB_ID", ""), whole_number(variables.get("SLURM_HET_SIZE", ""))
    first = whole_number(leader)
    is_component = first is not None and size is not None and first < int(job_id) < first + size
    return variables if leader == job_id or is_component else None


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 10 else None


def name_in(variables: Variables, variable: str, default: str) -> str:
    return variables.get(variable, "")[:LONGEST_NAME] or default


def hosts_in(variables: Variables) -> list[str]:
    try:
        return list(iter_hosts(variables.get("SLURM_JOB_NODELIST", ""), _MOST_NODES))
    except ValueError:
        return []


def cpus_here(per_node: str, variables: Variables) -> int | None:
    """The job's CPUs on this node.

    `per_node` is one count, or several in the order of the job's nodes, as in 8(x2),4.
    """
    matches = [_COUNT.fullmatch(part) for part in per_node.split(",")]
    counts = [(int(match[1]), int(match[2] or 1)) for match in matches if match]
    if len(counts) < len(matches):
        return None
    if len(counts) == 1:
        return counts[0][0]
    hosts = hosts_in(variables)
    if len(hosts) != sum(nodes for _, nodes in counts):  # the list is a step's
        return None
    pairs = zip(hosts, (cpus for cpus, nodes in counts for _ in range(nodes)), strict=True)
    return next((cpus for host, cpus in pairs if host == variables.get("SLURMD_NODENAME")), None)


def gpus_in(variables: Variables, variable: str) -> tuple[tuple[int, str | None], ...]:
    """The GPU indexes that a variable lists, each with its UUID if that is known.

    CUDA_VISIBLE_DEVICES lists the same devices, by UUID or else by a number that is of no use here.
    """
    if not _INDEXES.fullmatch(variables.get(variable, "")):
        return ()
    numbers = [int(index) for index in variables[variable].split(",")]
    visible = variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    uuids = [device if _UUID.fullmatch(device) else None for device in visible]
    if len(uuids) != len(numbers):
        uuids = [None] * len(numbers)
    return tuple(dict(zip(numbers, uuids, strict=True)).items())
