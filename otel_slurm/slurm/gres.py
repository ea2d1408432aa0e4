"""A node's devices, out of its Gres and GresUsed strings."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from otel_slurm.model import ANY, Gres
from otel_slurm.slurm import values
from otel_slurm.slurm.tres import Devices

_SHARED = ("shard", "mps")  # slices of a GPU
_ITEM = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")  # commas inside brackets do not separate
_COUNT = re.compile(r"\d+[KMGTP]?", re.ASCII)
_DEVICE_USE = re.compile(r"(\d{1,20}|-)/\d+", re.ASCII)


class _Entry(NamedTuple):
    name: str
    type: str
    number: int
    detail: str


def count_devices(text: str) -> Devices:
    devices: Devices = Counter()
    for entry in _entries(text):
        devices[entry.name, entry.type] += entry.number
    return devices


@lru_cache(maxsize=1024)
def node_gres(configured: str, in_use: str) -> tuple[Gres, ...]:
    totals = +count_devices(configured)
    used: Devices = Counter()
    for entry in _entries(in_use):
        _spread(used, totals, entry.name, entry.type, entry.number)
    whole_gpus = _sum(used, "gpu")
    gpu_types = [(kind, total) for (name, kind), total in totals.items() if name == "gpu"]
    for entry in _entries(in_use):
        if entry.name in _SHARED and entry.number and totals:
            for device_type, number in _sliced_gpus(entry, totals, gpu_types).items():
                _spread(used, totals, "gpu", device_type, number)
    gres = []
    for (name, kind), total in totals.items():
        taken = used[name, kind]
        blocked = 0
        if name in _SHARED and whole_gpus:
            same_type = kind != ANY and ("gpu", kind) in totals
            gpus = totals["gpu", kind] if same_type else _sum(totals, "gpu")
            held = count_devices(in_use)["gpu", kind] if same_type else whole_gpus
            blocked = min(total - taken, total * held // gpus)
        gres.append(Gres(name, kind, total, taken, blocked))
    return tuple(gres)


def _entries(text: str) -> list[_Entry]:
    entries = []
    for item in _ITEM.findall(values.name(text)):
        head, _, detail = item.replace(":(null)", "").partition("(")
        name, *rest = [part for part in head.split(":") if part != "no_consume"]
        number = values.quantity(rest.pop()) if rest and _COUNT.fullmatch(rest[-1]) else 1
        if not name or len(rest) > 1:
            raise ValueError(f"{item[:60]!r} is not a GRES")
        entries.append(_Entry(name, rest[0] if rest else ANY, number, detail))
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
    elif total_slices := totals[slices.name, slices.type] or _sum(totals, slices.name):
        # Before 23.11 Slurm does not say on which devices they are: take the fewest that hold them.
        busy[slices.type] = -(-slices.number * sum(total for _, total in gpu_types) // total_slices)
    return busy
