"""What Slurm tells a task in its environment.

A user can start a process with any environment, and keeps secrets there. So only a few variables are taken
from it, and none is trusted to be short, valid or even text.
"""

import re

from otel_slurm.model.names import NONE
from otel_slurm.model.node_jobs import UNKNOWN, JobIdentity
from otel_slurm.slurm.formats.hostlist import iter_hosts

LONGEST_NAME = 128

_VARIABLE = re.compile(
    rb"\0(SLURM_JOB_(?:ID|ACCOUNT|PARTITION|QOS|GPUS|CPUS_PER_NODE|NODELIST)|SLURM_STEP_GPUS|SLURMD_NODENAME"
    rb"|SLURM_CPUS_ON_NODE|SLURM_SHARDS_ON_NODE|CUDA_MPS_ACTIVE_THREAD_PERCENTAGE|CUDA_VISIBLE_DEVICES)"
    rb"=([^\0]{0,4096})"
)
_COUNT = re.compile(r"([1-9][0-9]{0,3})(?:\(x([0-9]{1,5})\))?")  # such as 8, or 8(x2) for two nodes
_MOST_NODES = 65536
_INDEXES = re.compile(r"[0-9]{1,3}(?:,[0-9]{1,3}){0,127}")
_UUID = re.compile(r"(?:GPU|MIG)-[0-9a-f-]{36}")
# These steps have all that the job holds on the node. Others may have a part of it, and inherit the batch
# script's variables, which describe another node.
WHOLE_JOB_STEPS = ("batch", "interactive")


def parse_environment(environ: bytes, job_id: str, step: str, user: str) -> JobIdentity | None:
    """None if this is not the environment that Slurm gave the job."""
    variables = {
        name.decode(): value.decode(errors="replace") for name, value in _VARIABLE.findall(b"\0" + environ)
    }
    if variables.get("SLURM_JOB_ID") != job_id:
        return None

    def name(variable: str, default: str) -> str:
        return variables.get(variable, "")[:LONGEST_NAME] or default

    whole_job = step in WHOLE_JOB_STEPS
    return JobIdentity(
        user=user,
        account=name("SLURM_JOB_ACCOUNT", NONE),
        partition=name("SLURM_JOB_PARTITION", UNKNOWN),
        qos=name("SLURM_JOB_QOS", NONE),
        cpus=_cpus(
            variables.get("SLURM_CPUS_ON_NODE" if whole_job else "SLURM_JOB_CPUS_PER_NODE", ""), variables
        ),
        gpus=_gpus(
            variables.get("SLURM_JOB_GPUS" if whole_job else "SLURM_STEP_GPUS", ""),
            variables.get("CUDA_VISIBLE_DEVICES", ""),
        ),
        shares_gpus="SLURM_SHARDS_ON_NODE" in variables or "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" in variables,
    )


def _cpus(per_node: str, variables: dict[str, str]) -> int | None:
    """`per_node` is one count, or several in the order of the job's nodes, as in 8(x2),4."""
    matches = [_COUNT.fullmatch(part) for part in per_node.split(",")]
    counts = [(int(match[1]), int(match[2] or 1)) for match in matches if match]
    if len(counts) < len(matches):
        return None
    if len(counts) == 1:
        return counts[0][0]
    try:
        hosts = iter_hosts(variables.get("SLURM_JOB_NODELIST", ""), _MOST_NODES)
    except ValueError:
        return None
    each_node = (cpus for cpus, nodes in counts for _ in range(nodes))
    pairs = zip(hosts, each_node, strict=False)
    return next((cpus for host, cpus in pairs if host == variables.get("SLURMD_NODENAME")), None)


def _gpus(indexes: str, visible: str) -> tuple[tuple[int, str | None], ...]:
    """CUDA_VISIBLE_DEVICES lists the same devices: MIG instances by UUID, others by a number of no use."""
    if not _INDEXES.fullmatch(indexes):
        return ()
    numbers = [int(index) for index in indexes.split(",")]
    uuids = [device if _UUID.fullmatch(device) else None for device in visible.split(",")]
    if len(uuids) != len(numbers):
        uuids = [None] * len(numbers)
    return tuple(dict(zip(numbers, uuids, strict=True)).items())
