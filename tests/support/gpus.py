"""GPUs for a machine that has none: nvml_stand_in.c, compiled, and the devices that it reports."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST = 3, 4, 9, 15  # NVML's error codes


def uuid(number, kind="GPU"):
    return f"{kind}-{number:08x}-0000-0000-0000-000000000000"


@dataclass
class Gpu:
    uuid: str
    minor: int = 0
    percent: int = 0
    memory: int = 0
    joules: int = 0
    processes: dict = field(default_factory=dict)  # the memory of each pid
    instances: list = field(default_factory=list)
    instance_id: int = 0
    lost: bool = False
    name: str = "NVIDIA A100-SXM4-40GB"
    persistent: bool = True
    error: int = 0  # the answer to a question for its utilization
    cycle: float = 0  # seconds; it is fully busy for `percent` of each cycle, and idle for the rest


class StandInDriver:
    """A program loads it if it runs with the variables `env`."""

    def __init__(self, folder):
        source, library = Path(__file__).with_name("nvml_stand_in.c"), folder / "libnvidia-ml.so.1"
        options = ("-shared", "-fPIC", "-Wall", f"-Wl,-soname,{library.name}")
        subprocess.run(["cc", *options, "-o", library, source], check=True)
        self._file = folder / "gpus.txt"
        self.env = {"LD_LIBRARY_PATH": str(folder), "NVML_STAND_IN": str(self._file)}
        self.report()

    def report(self, *gpus, leak=False):
        """In NVML's order. With `leak`, the library loses a descriptor each time that it lists them."""
        devices = [(gpu, -1) for gpu in gpus]
        devices += [(instance, parent) for parent, gpu in enumerate(gpus) for instance in gpu.instances]
        lines = ["leak"] * leak
        for position, (gpu, parent) in enumerate(devices):
            numbers = (
                parent,
                gpu.minor,
                gpu.instance_id,
                gpu.lost,
                gpu.percent,
                gpu.memory,
                gpu.joules * 1000,
            )
            lines.append(f"device {gpu.uuid} {' '.join(f'{number:d}' for number in numbers)} {gpu.name}")
            lines.append(f"traits {position} {gpu.persistent:d} {gpu.error} {gpu.cycle}")
            lines += [f"process {position} {pid} {memory}" for pid, memory in gpu.processes.items()]
        self._write(lines)

    def fail(self, code):
        self._write([f"fail {code}"])

    def hang(self):
        """Until the next report."""
        self._write(["hang"])

    def _write(self, lines):
        draft = self._file.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.rename(self._file)
