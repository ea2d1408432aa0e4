"""Which device each of Slurm's GPU indexes means, and what Slurm calls its type.

Slurm's index, NVML's index and the minor number of /dev/nvidiaN can all differ. This file numbers the devices
by slurmd's rules. Where it lacks a fact that slurmd had, it tries each answer and keeps what they agree on.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count, product
from typing import NamedTuple

from otel_slurm.model.names import ANY
from otel_slurm.node.gres_conf import ConfiguredGpu, GpuConf
from otel_slurm.node.nvml import Device

_GPU_FILE = re.compile(r"/nvidia([0-9]+)$")
_CAPABILITY_FILE = re.compile(r"/nvidia-cap([0-9]+)$")
_NUMBERS = re.compile(r"[0-9]+")


class Slot(NamedTuple):
    device: Device | None  # None if it is missing, or not known
    type: str | None = None


class _Candidate(NamedTuple):
    """A GPU as slurmd sees it."""

    spelling: str  # of its files
    type: str | None
    place: int | None
    device: Device | None


def slurm_order(conf: GpuConf, gpus: Sequence[Device]) -> list[Slot] | None:
    """The devices by Slurm's index. None if not even their number can be known."""
    if conf.autodetect in ("rsmi", "oneapi", "nrt"):  # another maker's GPUs
        return [Slot(None)] * conf.count
    if conf.autodetect == "off" and conf.is_whole:
        return _as_listed(conf, gpus)
    if not conf.is_whole:
        is_the_only_one = len(gpus) == 1 == conf.count and not gpus[0].instances
        return [Slot(gpus[0])] if is_the_only_one else None
    if conf.visible_minors is not None:
        gpus = [gpu for gpu in gpus if gpu.minor is None or gpu.minor in conf.visible_minors]
    if not conf.knows_gres:
        return _without_gres(conf, gpus)
    answers = [slots for found in _detections(conf, gpus) if (slots := _as_detected(conf, found, gpus))]
    if not answers:
        return None if conf.count else []
    return [_agreed(slots) for slots in zip(*answers, strict=True)]


def gpu_type(device: Device, conf: GpuConf) -> str:
    """The GPU's type as Slurm matches it: the longest configured type that is a part of its name."""
    name = _detected_type(device)
    return max((kind for kind in conf.types if kind.lower() in name), key=len, default=name or ANY)


def _detected_type(device: Device) -> str:
    """The type that AutoDetect gives a device. NVIDIA A100-SXM4-80GB MIG 1g.10gb is nvidia_a100_1g.10gb."""
    name = device.name.lower().replace(" ", "_")
    model, is_instance, profile = name.partition("_mig_")
    return f"{model.partition('-')[0]}_{profile}" if is_instance else name


def _as_listed(conf: GpuConf, gpus: Sequence[Device]) -> list[Slot] | None:
    """Numbers the devices in the order of gres.conf, as slurmd does without AutoDetect."""
    listed = [gpu for gpu in conf.devices if gpu.files]
    if not conf.knows_gres and len({gpu.type for gpu in listed}) != 1:  # the Gres puts the types in order
        return None
    return [Slot(_device_of(gpu.files, conf, gpus), gpu.type) for gpu in listed]


def _without_gres(conf: GpuConf, gpus: Sequence[Device]) -> list[Slot] | None:
    """Numbers the devices where the node's Gres is unknown, or returns None.

    Only GPUs of one model, in one order and with none missing, have the same indexes under any Gres.
    """
    is_plain = [gpu.minor for gpu in gpus if not gpu.instances] == list(range(len(gpus)))
    is_partly_seen = conf.in_container and conf.visible_minors is None
    if not is_plain or is_partly_seen or len({gpu.name for gpu in gpus}) != 1:
        return None
    files = [gpu.files for gpu in conf.devices if gpu.files]
    if files and sorted(files) != sorted((f"/dev/nvidia{gpu.minor}",) for gpu in gpus):
        return None
    return [Slot(gpu) for gpu in gpus]


def _agreed(slots: Sequence[Slot]) -> Slot:
    """Keeps the device and the type only if all the possible orders agree on them."""
    first = slots[0]
    device = first.device if all(slot.device is first.device for slot in slots) else None
    return Slot(device, first.type if all(slot.type == first.type for slot in slots) else None)


def _detections(conf: GpuConf, gpus: Sequence[Device]) -> Iterator[list[_Candidate]]:
    """Each list of GPUs that slurmd may have detected."""
    plugins = conf.plugins
    # AutoDetect=full tries NVML first, if Slurm was built with it.
    may_lack_nvml = conf.autodetect == "full" and plugins is not None and "gpu_nvml" not in plugins
    # Until a late 23.02, a MIG instance is sorted among the GPUs by a number that we lack, so two are tried.
    turns: list[int | None] = []  # None puts the instances last
    if "topology_block" not in (plugins or ()):  # which came in 23.11
        turns += [0, 1]
    if "launch_slurm" not in (plugins or ()):  # which went in 23.02
        turns.append(None)
    # A GPU that no longer answers was of one of the others' models, or of another.
    names = {"", *(gpu.name for gpu in gpus)} if any(gpu.minor is None for gpu in gpus) else {""}
    for name, turn in product(names, turns):
        if conf.autodetect != "nvidia":
            yield list(_by_nvml(conf, gpus, name, turn))
        if conf.autodetect == "nvidia" or may_lack_nvml:  # that plugin knows neither MIG nor NVML's order
            whole = [Device(name=gpu.name, minor=gpu.minor) if gpu.instances else gpu for gpu in gpus]
            yield [gpu._replace(place=None) for gpu in _by_nvml(conf, whole, name, turn)]


def _by_nvml(conf: GpuConf, gpus: Sequence[Device], lost_name: str, turn: int | None) -> Iterator[_Candidate]:
    """The GPUs as AutoDetect=nvml finds them. One that no longer answers is taken to be a `lost_name`."""
    taken = {gpu.minor for gpu in gpus}
    free_minors = (minor for minor in count() if minor not in taken)
    for place, gpu in enumerate(gpus):
        minor = next(free_minors) if gpu.minor is None else gpu.minor
        file = f"/dev/nvidia{minor}"
        if not gpu.instances:
            yield _Candidate(file, _detected_type(gpu if gpu.name else Device(name=lost_name)), place, gpu)
        for number, mig in enumerate(gpu.instances):
            ids = (minor, mig.gpu_instance_id or 0)
            capabilities = (conf.mig_files.number((*ids, ci)) for ci in (None, mig.compute_instance_id or 0))
            files = (file, *(f"/dev/nvidia-caps/nvidia-cap{capability}" for capability in capabilities))
            mig_place = None if turn is None else (number + turn) % len(gpu.instances)
            yield _Candidate(",".join(files), _detected_type(mig), mig_place, mig)


def _as_detected(conf: GpuConf, detected: Sequence[_Candidate], gpus: Sequence[Device]) -> list[Slot] | None:
    """Gives each configured GPU a detected one, and drops the rest. None if slurmd saw other devices."""
    spare = sorted(_with_configured_types(conf.devices, detected), key=_by_file)
    chosen = []
    for wanted in sorted(conf.devices, key=lambda gpu: (_by_file(gpu), _by_type(gpu))):
        fitting = (gpu for gpu in spare if wanted.type in (None, gpu.type))
        if match := next((gpu for gpu in fitting if wanted.spelling in ("", gpu.spelling)), None):
            spare.remove(match)
            chosen.append(match)
        elif wanted.files and (device := _device_of(wanted.files, conf, gpus)):
            chosen.append(_Candidate(wanted.spelling, wanted.type, wanted.place, device))
        else:
            return None
    if conf.in_container and conf.visible_minors is None:
        # Which of the host's GPUs the container has is unknown, unless the Gres leaves no choice.
        unlisted = [gpu.type for gpu in conf.devices if not gpu.files]
        if any(kind is None or kind.lower() in _name_of(gpu) for kind in unlisted for gpu in spare):
            return None
    chosen.sort(key=lambda gpu: (gpu.place is None, gpu.place or 0, _by_file(gpu)))
    return [Slot(gpu.device, gpu.type) for gpu in chosen]


def _name_of(gpu: _Candidate) -> str:
    return (gpu.type or "").lower()


def _with_configured_types(
    configured: Sequence[ConfiguredGpu], detected: Sequence[_Candidate]
) -> Iterator[_Candidate]:
    """Gives each detected GPU the longest configured type that is a part of its name, while any is left."""
    types = [gpu.type for gpu in sorted(configured, key=_by_type) if gpu.type]
    if not types:
        yield from (gpu._replace(type=None) for gpu in detected)
        return
    for gpu in sorted(detected, key=lambda gpu: (_by_type(gpu), _by_file(gpu))):
        if kind := next((kind for kind in types if kind.lower() in _name_of(gpu)), None):
            types.remove(kind)
        yield gpu._replace(type=kind or gpu.type)


def _by_type(gpu: ConfiguredGpu | _Candidate) -> tuple[int, str]:
    return -len(gpu.type or ""), gpu.type or ""


def _by_file(gpu: ConfiguredGpu | _Candidate) -> tuple[bool, str]:
    """A sort key that puts nvidia2 before nvidia10, and a GPU without a file last."""
    return not gpu.spelling, _NUMBERS.sub(lambda number: number[0].zfill(12), gpu.spelling)


def _device_of(files: Sequence[str], conf: GpuConf, gpus: Sequence[Device]) -> Device | None:
    """The one GPU or MIG instance that these files open."""
    minors = [int(match[1]) for match in map(_GPU_FILE.search, files) if match]
    instances = [
        conf.mig_files.instance(int(match[1])) for match in map(_CAPABILITY_FILE.search, files) if match
    ]
    minors += [minor for minor, _, _ in instances]
    if len(set(minors)) != 1:
        return None
    found = [device for gpu in gpus if gpu.minor == minors[0] for device in gpu.instances or [gpu]]
    for _, gpu_instance, compute_instance in instances:
        found = [device for device in found if device.gpu_instance_id == gpu_instance]
        if compute_instance is not None:
            found = [device for device in found if (device.compute_instance_id or 0) == compute_instance]
    return found[0] if len(found) == 1 else None
