"""The overview that `node once` prints: what each job holds, and what it uses."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.support.grouping import group_by
from otel_slurm.support.text import printable
from otel_slurm.view.cluster import ClusterView

_MIB = 1024 * 1024
_HEADINGS = ("Job", "User", "Account", "Partition", "CPUs used", "MiB used", "GPUs busy")


def print_node(view: ClusterView, node: str) -> None:
    console = Console(highlight=False)
    running = (job for job in view.this_node.named_jobs if not job.end)
    jobs = sorted(running, key=lambda job: (len(job.id), job.id))
    found = f"{len(jobs)} job{'' if len(jobs) == 1 else 's'}"
    summary = found if view.has("cgroups") else "its jobs could not be read"
    console.print(Text(printable(f"Node {node} of {view.cluster}: {summary}"), "bold"))
    gpus = group_by(view.this_node.named_gpus, lambda gpu: gpu.job.key)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, overflow="fold")
    for job in jobs:
        table.add_row(*(Text(printable(cell)) for cell in _cells(job, gpus.get(job.key, ()))))
    if jobs:
        console.print(table)


def _cells(job: NodeJob, gpus: Sequence[JobGpu]) -> list[str]:
    identity, usage = job.identity, job.usage
    cpus = f"{_number(job.cpus_busy, digits=1)} of {_number(job.cpus_held)}"
    memory = f"{_number(usage.memory, _MIB)} of {_number(job.memory_held, _MIB)}"
    busy = ["?" if gpu.utilization is None else f"{gpu.utilization:.0%}" for gpu in gpus]
    busy += ["?"] * (len(identity.gpus) - len(gpus))
    return [job.id, identity.user, identity.account, identity.partition, cpus, memory, " ".join(busy)]


def _number(value: float | None, unit: int = 1, digits: int = 0) -> str:
    return "?" if value is None else f"{value / unit:,.{digits}f}"
