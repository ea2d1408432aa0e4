"""The overview that `node once` prints: what each job holds, and what it uses."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_slurm.model.words import counted
from otel_slurm.overview.node import JobUse, NodeOverview
from otel_slurm.support.text import printable

_MIB = 1024 * 1024
_HEADINGS = ("Job", "User", "Account", "Partition", "CPUs used", "MiB used", "GPUs busy")


def print_node(node: NodeOverview) -> None:
    console = Console(highlight=False)
    summary = "its jobs could not be read" if node.job_count is None else counted(node.job_count, "job")
    console.print(Text(printable(f"Node {node.name} of {node.cluster}: {summary}"), "bold"))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, overflow="fold")
    for job in node.jobs.shown:
        table.add_row(*(Text(printable(cell)) for cell in _cells(job)))
    if table.row_count:
        console.print(table)


def _cells(job: JobUse) -> list[str]:
    cpus = f"{_number(job.cpus.used, digits=1)} of {_number(job.cpus.held)}"
    memory = f"{_number(job.memory.used, _MIB)} of {_number(job.memory.held, _MIB)}"
    gpus = " ".join("?" if busy is None else f"{busy:.0%}" for busy in job.gpus)
    return [job.id, job.user, job.account, job.partition, cpus, memory, gpus]


def _number(value: float | None, unit: int = 1, digits: int = 0) -> str:
    return "?" if value is None else f"{value / unit:,.{digits}f}"
