"""Makes up four weeks of jobs and outages for the demo's cluster. Times are seconds from a Monday's start."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from otel_slurm.model.nodes import Outage
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.period import DAY, HOUR

LENGTH = 28 * DAY
_GIB = 2**30


class _Kind(NamedTuple):
    """Jobs that one user submits again and again."""

    name: str
    user: str
    account: str
    gpu_type: str | None
    slots: int  # each is 4 CPUs, or 16 CPUs and a GPU
    memory_gib: int
    hours: float  # of a typical run
    per_weekday: float
    cpu_use: float
    memory_use: float
    qos: str = "normal"
    uses_gpus: bool = True


_KINDS = (
    _Kind("lattice", "daemon", "physics", None, 8, 96, 9, 3, 0.96, 0.7, qos="high"),
    _Kind("fit", "daemon", "physics", None, 1, 8, 1.5, 34, 0.9, 0.55),
    _Kind("plasma", "lp", "physics", None, 4, 64, 5, 5, 0.12, 0.1),
    _Kind("dft", "bin", "chem", None, 4, 48, 6, 6, 0.87, 0.8),
    _Kind("docking", "news", "chem", None, 1, 4, 0.6, 60, 0.7, 0.45, qos="low"),
    _Kind("train", "games", "ml", "a100", 2, 128, 8, 4.2, 0.62, 0.6, qos="high"),
    _Kind("finetune", "man", "ml", "h100", 1, 96, 4, 9, 0.5, 0.4),
    _Kind("notebook", "mail", "ml", "a100", 1, 64, 5, 2.5, 0.03, 0.05, uses_gpus=False),
)
_SLOTS_BY_NODE: dict[str | None, dict[str, int]] = {
    None: {"cpu01": 8, "cpu02": 8, "cpu03": 8, "cpu04": 8},
    "a100": {"gpu01": 4},
    "h100": {"gpu02": 2},
}
OUTAGES = tuple(
    Outage(node, int(day * DAY), int(day * DAY + hours * HOUR), "down", reason)
    for node, day, hours, reason in (
        ("gpu02", 1.92, 9, "GPU has fallen off the bus"),
        ("cpu04", 3.6, 5, "no power"),
        ("cpu03", 8.45, 27, "fan 2 failed"),
        ("gpu01", 11.7, 2, "Not responding"),
        ("cpu04", 15.55, 3, "no power"),
        ("gpu02", 18.8, 14, "GPU has fallen off the bus"),
        ("cpu01", 22.65, 1, "Kill task failed"),
        ("cpu04", 25.5, 20, "power supply replaced"),
    )
)
_ENDINGS = {"completed": 88, "failed": 6, "timeout": 2, "out_of_memory": 2, "cancelled": 2}


def generate_runs() -> list[ListedRun]:
    """The same each time. Each job takes the first slots that come free."""
    chance = random.Random(23)
    free_at = {node: [0] * slots for nodes in _SLOTS_BY_NODE.values() for node, slots in nodes.items()}
    runs = []
    for number, (submit, kind) in enumerate(sorted(_submissions(chance), key=lambda one: one[0])):
        starts = {
            node: _in_service(node, max(submit + chance.randint(1, 20), free_at[node][kind.slots - 1]))
            for node in _SLOTS_BY_NODE[kind.gpu_type]
        }
        node = min(starts, key=starts.__getitem__)
        runs.append(run := _run(number, kind, submit, starts[node], node, chance))
        free_at[node] = sorted([*free_at[node][kind.slots :], *[run.end or 0] * kind.slots])
    return runs


def _submissions(chance: random.Random) -> Iterator[tuple[int, _Kind]]:
    for day in range(LENGTH // DAY):
        for kind in _KINDS:
            expected = kind.per_weekday * (0.4 if day % 7 >= 5 else 1)
            for _ in range(round(expected * chance.uniform(0.6, 1.4))):
                yield day * DAY + int(chance.triangular(0, DAY, 14 * HOUR)), kind


def _in_service(node: str, moment: int) -> int:
    ends = (outage.end for outage in OUTAGES if outage.node == node and outage.start <= moment)
    return max([moment, *filter(None, ends)])


def _run(number: int, kind: _Kind, submit: int, start: int, node: str, chance: random.Random) -> ListedRun:
    state = chance.choices(list(_ENDINGS), list(_ENDINGS.values()))[0]
    time_limit = round(2 * kind.hours) * HOUR
    part_done = 1 if state == "completed" else chance.uniform(0.02, 0.8)
    elapsed = (
        time_limit if state == "timeout" else int(kind.hours * HOUR * chance.uniform(0.5, 1.5) * part_done)
    )
    for outage in OUTAGES:
        if outage.node == node and start < outage.start < start + elapsed:
            state, elapsed = "node_fail", outage.start - start
    cpus, memory = kind.slots * (16 if kind.gpu_type else 4), kind.memory_gib * _GIB
    peak = memory if state == "out_of_memory" else int(memory * kind.memory_use * chance.uniform(0.8, 1.2))
    return ListedRun(
        id=number,
        name=kind.name,
        user=kind.user,
        account=kind.account,
        partition="gpu" if kind.gpu_type else "batch",
        qos=kind.qos,
        state=state,
        submit=submit,
        eligible=submit,
        start=start,
        end=start + elapsed,
        elapsed=elapsed,
        time_limit=time_limit,
        nodes=node,
        resources={"cpu": cpus, "memory": memory, "node": 1} | ({"gpu": kind.slots} if kind.gpu_type else {}),
        gpus={kind.gpu_type: kind.slots} if kind.gpu_type else {},
        billing=cpus + (16 * kind.slots if kind.gpu_type else 0),
        exit_code=int(state == "failed"),
        memory_per="node",
        cpu_time=round(cpus * elapsed * kind.cpu_use * chance.uniform(0.9, 1.04)),
        peak_memory=peak,
        peak_node_memory=peak,
        gpu_utilization_peak=100 * kind.uses_gpus if kind.gpu_type else None,
    )
