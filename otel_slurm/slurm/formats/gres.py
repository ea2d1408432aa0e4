"""A node's devices, out of its Gres and GresUsed strings."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from otel_slurm.model.names import ANY
from otel_slurm.model.nodes import Gres
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.tres import Devices, split_tres

SLICES = ("shard", "mps")  # of a GPU
_ITEM = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")  # commas inside brackets do not separate
_COUNT = re.compile(r"\d+[KMGTP]?", re.ASCII)
_DEVICE_USE = re.compile(r"(\d{1,20}|-)/\d+", re.ASCII)
_MOST_ENTRIES = 256  # matching the two strings takes quadratic time


class _Entry(NamedTuple):
    name: str
    type: str
    number: int
    detail: str
    consumable: bool


def count_devices(text: str) -> Devices:
    devices: Devices = Counter()
    for entry in _entries(text):
        devices[entry.name, entry.type] += entry.number
    return devices


def devices_in(tres: str) -> str:
    """The part of a node's TRES that names devices. Unlike the whole, it is the same on many nodes."""
    return "".join(tres.partition("gres/")[1:])


def all_in_use(devices: tuple[Gres, ...]) -> tuple[Gres, ...]:
    """Under select/linear a job holds all of a node, and GresUsed stays 0."""
    return tuple(gres._replace(used=gres.total, blocked=0) for gres in devices)


@lru_cache(maxsize=4096)
def node_gres(configured: str, in_use: str, allocated_tres: str = "") -> tuple[Gres, ...]:
    totals, entries = +count_devices(configured), _entries(in_use)
    held = _held_devices(entries, totals, split_tres(allocated_tres))
    used = held.copy()  # also gets the GPUs of which only a slice is held
    gpu_types = [(kind, total) for (name, kind), total in totals.items() if name == "gpu"]
    for entry in entries:
        if entry.name in SLICES and entry.number and totals:
            for device_type, number in _sliced_gpus(entry, totals, gpu_types).items():
                _spread(used, totals, "gpu", device_type, number)
    lasting = {entry.name for entry in _entries(configured) if not entry.consumable}
    return tuple(
        Gres(
            name,
            kind,
            total,
            used[name, kind],
            _blocked_slices(name, kind, totals, held),
            name not in lasting,
        )
        for (name, kind), total in totals.items()
    )


def _held_devices(in_use: list[_Entry], totals: Devices, tracked: Mapping[str, str]) -> Devices:
    held: Devices = Counter()
    for entry in in_use:
        _spread(held, totals, entry.name, entry.type, entry.number)
    # GresUsed is too low under select/linear, and before 23.11 it counts the GPUs of slices, not the slices.
    for name in dict.fromkeys(name for name, _ in totals):
        missing = values.quantity(tracked.get(f"gres/{name}", "0")) - _sum(held, name)
        _spread(held, totals, name, ANY, max(0, missing))
    return held


def _blocked_slices(name: str, kind: str, totals: Devices, held: Devices) -> int:
    """The free slices of GPUs that a job holds whole."""
    if name not in SLICES or not _sum(held, "gpu"):
        return 0
    if kind != ANY and ("gpu", kind) in totals:
        gpus, whole = totals["gpu", kind], held["gpu", kind]
    else:
        gpus, whole = _sum(totals, "gpu"), _sum(held, "gpu")
    return min(totals[name, kind] - held[name, kind], totals[name, kind] * whole // gpus)


def _entries(text: str) -> list[_Entry]:
    entries = []
    items = _ITEM.findall(values.name(text))
    if len(items) > _MOST_ENTRIES:
        raise ValueError(f"a node has more than {_MOST_ENTRIES} kinds of GRES")
    for item in items:
        head, _, detail = item.replace(":(null)", "").partition("(")
        name, *rest = [part for part in head.split(":") if part != "no_consume"]
        number = values.quantity(rest.pop()) if rest and _COUNT.fullmatch(rest[-1]) else 1
        if not name or len(rest) > 1:
            raise ValueError(f"{item[:60]!r} is not a GRES")
        entries.append(_Entry(name, rest[0] if rest else ANY, number, detail, ":no_consume" not in head))
    return entries


def _sum(devices: Devices, name: str) -> int:
    return sum(number for (other, _), number in devices.items() if other == name)


def _spread(used: Devices, totals: Devices, name: str, device_type: str, number: int) -> None:
    """Books devices on their type. Where the two strings disagree on types, the rest goes to others."""
    for key in [(name, device_type), *(key for key in totals if key[0] == name)]:
        taken = min(number, totals[key] - used[key])
        used[key] += taken
        number -= taken


def _sliced_gpus(slices: _Entry, totals: Devices, gpu_types: list[tuple[str, int]]) -> Counter[str]:
    """The GPUs of which a slice is in use, by type."""
    if slices.type != ANY:
        gpu_types = [(kind, total) for kind, total in gpu_types if kind == slices.type] or gpu_types
    uses = [use not in ("-", "0") for use in _DEVICE_USE.findall(slices.detail)]
    busy: Counter[str] = Counter()
    if uses:
        for device_type, total in gpu_types:
            busy[device_type], uses = sum(uses[:total]), uses[total:]
    elif slices.detail.startswith("IDX"):
        busy[slices.type] = slices.number
    elif total_slices := totals[slices.name, slices.type] or _sum(totals, slices.name):
        # Slurm does not say on which devices they are: take the fewest that hold them.
        busy[slices.type] = -(-slices.number * sum(total for _, total in gpu_types) // total_slices)
    return busy
