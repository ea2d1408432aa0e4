"""What the two backends do alike in reading a job's options, and the rules of the site."""

import re
from collections.abc import Iterable, Mapping

from otel_slurm.model.job_records import Identity
from otel_slurm.model.names import ANY
from otel_slurm.model.scheduling import SchedulerSettings
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.tres import resource_name
from otel_slurm.support.units import MIB

SCHEDULER_KEYS = (
    "AccountingStorageEnforce",
    "JobDefaults",
    "MCSPlugin",
    "SelectTypeParameters",
    "TopologyPlugin",
)
_FLAT_TOPOLOGIES = ("", "none", "flat", "default")
_MEMORY_OPTION = re.compile(r"(?:^| )--mem(?:-per-(cpu|gpu))?[= ]\d")
_FILE_PATTERN = re.compile(r"%(\d{0,2})([%Aajxu])")
_NO_TASK = 2**32 - 2  # what %a gives outside an array


def scheduler_settings(lines: Mapping[str, str]) -> SchedulerSettings:
    """`lines` has the values of SCHEDULER_KEYS."""
    said = {key: values.name(lines.get(key)).strip().lower() for key in SCHEDULER_KEYS}
    topology = said["TopologyPlugin"].removeprefix("topology/")
    return SchedulerSettings(
        enforced=values.names(said["AccountingStorageEnforce"]),
        topology="" if topology in _FLAT_TOPOLOGIES else topology,
        select_parameters=select_parameters(values.names(said["SelectTypeParameters"])),
        has_gpu_defaults=bool(said["JobDefaults"]),
        has_mcs=said["MCSPlugin"] not in ("", "mcs/none"),
    )


def select_parameters(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(word.lower().removeprefix("cr_") for word in words)


def allowed(text: str | None) -> tuple[str, ...]:
    """The names of a list such as AllowAccounts; none if it allows all."""
    return () if (text or "").upper() == "ALL" else values.names(text)


def minimums(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """A QOS's MinTRES, from TRES names and Slurm's units."""
    found = {}
    for tres, amount in amounts:
        resource, kind = resource_name(tres)
        found[resource if kind == ANY else f"{resource}:{kind}"] = amount * (MIB if tres == "mem" else 1)
    return found


def memory_unit_in(submit_line: str) -> str:
    """What the memory option of a command line is for. Empty if it has none, as when the script has it."""
    units = {unit or "node" for unit in _MEMORY_OPTION.findall(submit_line.partition(" --wrap")[0])}
    return units.pop() if len(units) == 1 else ""


def output_path(pattern: str, folder: str, job: Identity, user: str) -> str | None:
    """Fills in what sbatch's --output names of the job. What it names of a step or a node stays as it is."""
    if not (pattern := values.name(pattern)):
        return None
    task = (job.array_tasks if job.array_tasks.isdigit() else None) if job.array_tasks else str(_NO_TASK)
    own_id = str(job.id) if task else None  # tasks that have not started have no id yet
    numbers = {"A": str(job.array_id or job.id), "a": task, "j": own_id}
    texts = {"%": "%", "x": job.name, "u": user}

    def filled(match: re.Match[str]) -> str:
        if number := numbers.get(match[2]):
            return number.zfill(min(10, int(match[1] or 0)))
        return texts.get(match[2]) or match[0]

    path = pattern.replace("\\", "") if "\\" in pattern else _FILE_PATTERN.sub(filled, pattern)
    return path if path.startswith("/") or not folder else f"{folder.rstrip('/')}/{path}"
