"""What a job asks for or holds, out of its TRES string and its GRES and licence requests."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from otel_slurm.model.names import ANY
from otel_slurm.slurm.formats import values
from otel_slurm.support.units import MIB

# They look like GRES in a TRES string, but are measurements.
_NOT_DEVICES = ("gpumem", "gpuutil")
_UNSET_IN_16_BITS = 0xFFFE
_GRES_REQUEST = re.compile(
    r"gres[:/]([^:=]+)(?::(?!\d+[KMGTP]?$)([^:=]+))?(?:[:=](\d{1,20}[KMGTP]?))?", re.ASCII | re.IGNORECASE
)
_LICENSE_REQUEST = re.compile(r"([^:=*]+)(?:[:=*](\d{1,20}))?", re.ASCII)

Devices = Counter[tuple[str, str]]  # by GRES name and type


class Request(NamedTuple):
    """A job's resources as Slurm words them."""

    tres: str
    per_job: str = ""
    per_node: str = ""
    per_socket: str = ""
    per_task: str = ""
    nodes: int = 1
    sockets_per_node: int = 1
    tasks: int = 1
    licenses: str = ""
    tasks_per_gpu: int = 0  # only slurmrestd tells


class Resources(NamedTuple):
    amounts: Mapping[str, int]
    gpus: Mapping[str, int]
    gpus_estimated: bool
    billing: int = 0


def sockets_per_node(given: int | None) -> int:
    return given if given and given < _UNSET_IN_16_BITS else 1


def split_tres(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in values.name(text).split(",") if item]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError(f"{text[:60]!r} is not a TRES string")
    return {key: value for key, _, value in pairs}


def resource_name(tres: str) -> tuple[str, str]:
    """Our resource type for a TRES name, and the device type in it."""
    if tres.startswith("gres/"):
        resource, _, device_type = tres.removeprefix("gres/").partition(":")
        return resource, device_type or ANY
    return "memory" if tres == "mem" else tres, ANY


@lru_cache(maxsize=4096)  # also makes alike jobs share their resources
def job_resources(request: Request, held: tuple[tuple[tuple[str, str], int], ...] = ()) -> Resources:
    """A job's amounts, and its GPUs by type. `held` is its actual GPUs, where the source has them."""
    amounts, tracked = _tracked(request.tres)
    untracked = dict(_requested_devices(request))
    if held:
        untracked = {key: n for key, n in untracked.items() if key[0] != "gpu"} | dict(held)
    gpus: dict[str, int] = {}
    in_tres, in_request = _by_name(tracked), _by_name(untracked)
    for resource in in_tres | in_request:
        typed = {kind: n for kind, n in in_tres.get(resource, {}).items() if kind != ANY}
        asked = in_request.get(resource, {})
        # The typed entries of a TRES string are part of the untyped one, where that is tracked.
        amounts[resource] = tracked.get((resource, ANY)) or max(sum(typed.values()), sum(asked.values()))
        if resource == "gpu":
            gpus = _by_type(amounts[resource], typed, asked)
    for license_name, number in _requested_licenses(request.licenses).items():
        amounts.setdefault(f"license/{license_name}", number)
    estimated = not held and amounts.get("gpu", 0) > sum(in_tres.get("gpu", {}).values())
    billing = amounts.pop("billing", 0)
    return Resources({resource: n for resource, n in amounts.items() if n}, gpus, estimated, billing)


@lru_cache(maxsize=1024)
def accounted_resources(tres: str) -> Resources:
    """What a run held, by accounting's TRES string, which may also have burst buffers."""
    held = job_resources(Request(tres))
    if "bb/" not in tres:
        return held
    buffers = {
        key: values.quantity(text, MIB) for key, text in split_tres(tres).items() if key.startswith("bb/")
    }
    return held._replace(amounts={**held.amounts, **buffers})


@lru_cache(maxsize=1024)
def devices_per_node(per_node: str) -> tuple[tuple[tuple[str, str], int], ...]:
    """The devices that a request such as gres:gpu:2 names, by GRES name and type."""
    return tuple(_requested_devices(Request("", per_node=per_node)).items())


def _by_name(devices: Mapping[tuple[str, str], int]) -> dict[str, dict[str, int]]:
    types: dict[str, dict[str, int]] = {}
    for (name, device_type), number in devices.items():
        types.setdefault(name, {})[device_type] = number
    return types


def _tracked(tres: str) -> tuple[dict[str, int], Devices]:
    amounts: dict[str, int] = {}
    devices: Devices = Counter()
    for key, text in split_tres(tres).items():
        resource, device_type = resource_name(key)
        if key.startswith("gres/") and resource not in _NOT_DEVICES:
            devices[resource, device_type] = values.quantity(text)
        elif key in ("cpu", "mem", "node", "billing") or key.startswith("license/"):
            amounts[resource] = values.quantity(text, MIB if key == "mem" else 1)
    # No machine has this much: it is NO_VAL, or the flag for memory per CPU.
    if amounts.get("memory", 0) >= 2**63:
        del amounts["memory"]
    return amounts, devices


def _requested_devices(request: Request) -> Devices:
    """For each GRES, the first of the ways of asking that names it."""
    devices: Devices = Counter()
    for text, times in (
        (request.per_job, 1),
        (request.per_node, request.nodes),
        (request.per_socket, request.nodes * request.sockets_per_node),
        (request.per_task, request.tasks),
    ):
        settled = {name for name, _ in devices}
        for match in filter(None, map(_GRES_REQUEST.fullmatch, text.split(","))):
            name, device_type, number = match.groups()
            if name not in settled and name != "none":
                devices[name, device_type or ANY] += values.quantity(number or "1") * times
    if 0 < request.tasks_per_gpu < _UNSET_IN_16_BITS and not any(name == "gpu" for name, _ in devices):
        devices["gpu", ANY] = -(-request.tasks // request.tasks_per_gpu)
    return devices


def _by_type(total: int, tracked: Mapping[str, int], asked: Mapping[str, int]) -> dict[str, int]:
    shares: dict[str, int] = {}
    left = total
    for device_type, number in [*tracked.items(), *asked.items()]:
        if device_type != ANY and device_type not in shares:
            shares[device_type] = min(number, left)
            left -= shares[device_type]
    return {device_type: number for device_type, number in {**shares, ANY: left}.items() if number}


def _requested_licenses(text: str) -> Counter[str]:
    licenses: Counter[str] = Counter()
    # Of alternatives (a|b), the first counts, as with partitions.
    for item in re.split("[,;]", values.name(text).partition("|")[0]):
        if match := _LICENSE_REQUEST.fullmatch(item):
            licenses[match[1]] += int(match[2] or 1)
    return licenses
