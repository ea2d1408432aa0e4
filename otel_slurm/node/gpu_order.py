"""Which device each of Slurm's GPU indexes means, and what Slurm calls its type.

Slurm's index, NVML's index and the minor number of /dev/nvidiaN can all differ.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.model.names import ANY
from otel_slurm.node.nvml import Device
from otel_slurm.node.slurm_conf import GpuConf


class Slot(NamedTuple):
    device: Device | None  # None if it is missing, or not known
    type: str | None = None


def slurm_order(conf: GpuConf, gpus: Sequence[Device]) -> list[Slot] | None:
    """The devices by Slurm's index. None if that cannot be known."""
    if conf.autodetect == "off" and conf.devices:
        return list(_as_configured(conf, gpus))
    if conf.devices:  # the lines choose among the detected GPUs
        chosen = {device.minor for device in conf.devices}
        gpus = [gpu for gpu in gpus if gpu.minor in chosen or gpu.minor is None]
    if conf.autodetect != "nvml":
        if any(gpu.minor is None for gpu in gpus):
            return None
        by_minor = sorted(gpus, key=lambda gpu: gpu.minor or 0)
        if conf.autodetect != "nvidia" and by_minor != list(gpus):
            return None
        gpus = by_minor
    slots = list(_as_detected(gpus))
    # Where this process sees only some of the GPUs, as in a job or a container, the indexes have shifted.
    return slots if len(slots) >= (len(conf.devices) or conf.count) else None


def gpu_type(device: Device, conf: GpuConf) -> str:
    """As Slurm matches a detected GPU: the longest configured type that is a part of its name."""
    name = device.name.lower().replace(" ", "_").replace("_mig_", "_")
    return max((kind for kind in conf.types if kind.lower() in name), key=len, default=name or ANY)


def _as_detected(gpus: Sequence[Device]) -> Iterator[Slot]:
    """Slurm 22.05 puts MIG instances in their GPU's place, and 26.05 last. What they differ on is unknown."""
    in_place = [device for gpu in gpus for device in gpu.instances or [gpu]]
    by_minor = sorted(gpus, key=lambda gpu: gpu.minor or 0)
    last = [gpu for gpu in gpus if not gpu.instances] + [mig for gpu in by_minor for mig in gpu.instances]
    for one, other in zip(in_place, last, strict=True):
        yield Slot(one if one is other else None)


def _as_configured(conf: GpuConf, gpus: Sequence[Device]) -> Iterator[Slot]:
    by_minor = {gpu.minor: gpu.instances or [gpu] for gpu in gpus if gpu.minor is not None}
    taken: Counter[int | None] = Counter()
    for minor, kind in conf.devices:
        devices = by_minor.get(minor, []) if minor is not None else []
        yield Slot(devices[taken[minor]] if taken[minor] < len(devices) else None, kind)
        taken[minor] += 1
