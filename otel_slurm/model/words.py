"""Amounts, durations and times as people say them."""

import time
from collections.abc import Mapping, Sequence

from otel_slurm.model.names import ANY

_NOUNS = {"cpu": "CPU", "gpu": "GPU", "node": "node", "job": "job"}
_DURATION_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_FIRST_RESOURCES = ("node", "cpu", "memory")


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if amount >= scale:
            return f"{amount / scale:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{amount:.0f} B"


def size_rounded_down(amount: int) -> str:
    """For an amount that a job may ask for, which must not come out larger than it is."""
    return f"{amount // 2**30:,} GiB" if amount >= 10 * 2**30 else f"{amount // 2**20:,} MiB"


def age(seconds: float | None) -> str:
    """In one unit, such as 90 min."""
    if seconds is None:
        return "?"
    unit, length = next((each for each in _DURATION_UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(0, seconds) // length:.0f} {unit}"


def duration(seconds: float) -> str:
    """The two largest units, such as 1 d 4 h."""
    left = max(0, round(seconds))
    parts: list[tuple[int, str]] = []
    for unit, length in _DURATION_UNITS:
        number, left = divmod(left, length)
        if number or parts:
            parts.append((number, unit))
    return " ".join(f"{number} {unit}" for number, unit in parts[:2] if number) or "0 s"


def moment(timestamp: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(timestamp))


def amount(resource: str, number: float) -> str:
    """`resource` may name a GPU type, as in gpu:a100."""
    if resource == "memory":
        return f"{size(number)} of memory"
    if resource == "time":
        return duration(number)
    if resource.startswith("gpu:"):
        return counted(number, f"{resource.removeprefix('gpu:')} GPU")
    if resource.startswith("license/"):
        return counted(number, f"{resource.removeprefix('license/')} licence")
    return counted(number, _NOUNS[resource]) if resource in _NOUNS else f"{number:,.0f} {resource}"


def minutes_of(resource: str, number: float) -> str:
    """Such as 1,000 CPU-minutes. Memory is in bytes."""
    if resource == "memory":
        return counted(number / 2**20, "MiB-minute")
    return counted(number, f"{amount(resource, 1).removeprefix('1 ')}-minute")


def amounts(resources: Mapping[str, int]) -> str:
    names = [name for name in _FIRST_RESOURCES if name in resources]
    names += [name for name in resources if name not in _FIRST_RESOURCES]
    return ", ".join(amount(name, resources[name]) for name in names)


def typed(resource: str, gpu_type: str) -> str:
    return resource if gpu_type == ANY else f"{resource}:{gpu_type}"


def with_gpu_types(resources: Mapping[str, int], gpus: Mapping[str, int]) -> dict[str, int]:
    """The GPUs are split into gpu:TYPE for each known type, and gpu for the rest."""
    others = {name: number for name, number in resources.items() if name != "gpu" or not gpus}
    return others | {typed("gpu", gpu_type): number for gpu_type, number in gpus.items()}


def gpu_choices(gpus: Mapping[str, int]) -> list[str]:
    """Such as "any type: 3" and "a100: 1"."""
    return [f"{'any type' if kind == ANY else kind}: {number:,}" for kind, number in gpus.items()]


def listed(names: Sequence[str], most: int = 4) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def slurm_time(seconds: int) -> str:
    """As --time takes it."""
    days, minutes = divmod(seconds // 60, 1440)
    return (f"{days}-" if days else "") + f"{minutes // 60}:{minutes % 60:02}:00"


def by_type(resources: Mapping[str, int], gpus: Mapping[str, int]) -> dict[str, int]:
    """As limits and nodes count them: gpu has all the GPUs, and gpu:TYPE those of one type too."""
    return {**resources, **{typed("gpu", kind): number for kind, number in gpus.items() if kind != ANY}}


def either(names: Sequence[str]) -> str:
    return " or ".join(names)
