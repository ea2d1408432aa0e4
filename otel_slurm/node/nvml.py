"""Asks NVIDIA's driver about each GPU, through nvidia-ml-py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from otel_slurm.support.errors import SourceError


class NoBinding(SourceError):
    remedy = "install otel-slurm with the extra `gpu`, or set gpus = false in [node]"


class NvmlFailure(SourceError):
    remedy = (
        "try nvidia-smi as the agent's user; the agent needs libnvidia-ml.so.1 and access to /dev/nvidia*"
    )


@dataclass
class Device:
    """A GPU or a MIG instance. What the driver does not tell is None."""

    uuid: str | None = None  # None for a GPU that does not answer
    name: str = ""
    minor: int | None = None
    utilization: float | None = None
    memory: int | None = None
    energy: float | None = None  # joules since the driver was loaded
    processes: dict[int, int | None] | None = None  # the memory of each pid
    instances: "list[Device]" = field(default_factory=list)  # of a GPU in MIG mode


def read_devices() -> list[Device]:
    """In NVML's order. NVML is shut down after each reading, since an open handle blocks a GPU reset."""
    try:
        nvml = import_module("pynvml")
    except ImportError:
        raise NoBinding("this node has NVIDIA GPUs, but nvidia-ml-py is not installed") from None
    try:
        nvml.nvmlInit()
        try:
            return [_Driver(nvml).gpu(index) for index in range(nvml.nvmlDeviceGetCount())]
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise NvmlFailure(f"NVML failed: {error}") from None


class _Driver:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml

    def gpu(self, index: int) -> Device:
        nvml = self._nvml
        handle = self._ask(nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            return Device()
        gpu = self._device(handle)
        gpu.minor = self._ask(nvml.nvmlDeviceGetMinorNumber, handle)
        mig_modes = self._ask(nvml.nvmlDeviceGetMigMode, handle)
        if mig_modes and mig_modes[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            gpu.instances = self._instances(handle)
            return gpu
        if rates := self._ask(nvml.nvmlDeviceGetUtilizationRates, handle):
            gpu.utilization = rates.gpu / 100
        if (millijoules := self._ask(nvml.nvmlDeviceGetTotalEnergyConsumption, handle)) is not None:
            gpu.energy = millijoules / 1000
        return gpu

    def _instances(self, gpu: Any) -> list[Device]:
        """In the order of their device files, which is Slurm's."""
        nvml = self._nvml
        slots = range(self._ask(nvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
        handles = filter(None, (self._ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, i) for i in slots))

        def place(handle: Any) -> list[int]:
            calls = (nvml.nvmlDeviceGetGpuInstanceId, nvml.nvmlDeviceGetComputeInstanceId)
            return [self._ask(call, handle) or 0 for call in calls]

        return [self._device(handle) for handle in sorted(handles, key=place)]

    def _device(self, handle: Any) -> Device:
        nvml = self._nvml
        # Version 2 leaves out the memory that the driver reserves, so an untouched GPU has about 0.
        memory = self._ask(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        return Device(
            uuid=self._ask(nvml.nvmlDeviceGetUUID, handle),
            name=self._ask(nvml.nvmlDeviceGetName, handle) or "",
            memory=memory.used if memory else None,
            processes=self._processes(handle),
        )

    def _processes(self, handle: Any) -> dict[int, int | None] | None:
        nvml = self._nvml
        compute = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        if compute is None:
            return None
        graphics = self._ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
        return {process.pid: process.usedGpuMemory for process in (*graphics, *compute)}

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """None for what this GPU or driver cannot tell."""
        try:
            return call(*arguments)
        except self._nvml.NVMLError:
            return None
