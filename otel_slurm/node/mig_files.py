"""Which MIG instance each file /dev/nvidia-caps/nvidia-capN opens."""

import re
from collections.abc import Mapping

from otel_slurm.node.files import read_bytes

Instance = tuple[int, int, int | None]  # the GPU's minor number, the GPU instance and the compute instance

_LINE = re.compile(rb"^gpu([0-9]+)/gi([0-9]+)/(?:ci([0-9]+)/)?access ([0-9]+)$", re.MULTILINE)
_FIRST_NUMBER, _FILES_PER_GPU, _FILES_PER_GPU_INSTANCE = 3, 135, 9


class MigFiles:
    """Maps between the numbers of those files and MIG instances.

    The driver lists over 4,000 in a fixed pattern, so only those that depart from it are kept.
    """

    def __init__(self, unusual: Mapping[int, Instance] | None = None) -> None:
        self._unusual = unusual or {}

    @classmethod
    def read(cls, proc_root: str) -> "MigFiles":
        lines = _LINE.findall(read_bytes(f"{proc_root}/driver/nvidia-caps/mig-minors") or b"")
        files = ((int(number), (int(gpu), int(gi), int(ci) if ci else None)) for gpu, gi, ci, number in lines)
        return cls({number: instance for number, instance in files if number != _usual_number(instance)})

    def instance(self, number: int) -> Instance:
        minor, rest = divmod(number - _FIRST_NUMBER, _FILES_PER_GPU)
        gpu_instance, position = divmod(rest, _FILES_PER_GPU_INSTANCE)
        return self._unusual.get(number, (minor, gpu_instance, position - 1 if position else None))

    def number(self, instance: Instance) -> int:
        listed = (number for number, named in self._unusual.items() if named == instance)
        return next(listed, _usual_number(instance))


def _usual_number(instance: Instance) -> int:
    minor, gpu_instance, compute_instance = instance
    first = _FIRST_NUMBER + minor * _FILES_PER_GPU + gpu_instance * _FILES_PER_GPU_INSTANCE
    return first if compute_instance is None else first + 1 + compute_instance
