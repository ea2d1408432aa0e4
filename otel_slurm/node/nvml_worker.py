"""The process that talks to NVIDIA's driver. nvml.py runs this file as a script.

For each byte on its input it writes a line of JSON with every GPU, and it ends when its input does.
It imports nothing of otel_slurm, so that it starts in milliseconds.
"""

import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

# The driver's utilization covers its last second or less. Not a round number, so that the samples do not
# keep step with a job's own rhythm.
_SECONDS_BETWEEN_SAMPLES = 0.83


class _Driver:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        # A driver that is older than the binding lacks some functions, and cannot tell either.
        self._routine = (
            nvml.NVML_ERROR_NOT_SUPPORTED,
            nvml.NVML_ERROR_NOT_FOUND,
            nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        )
        self._errors: list[str] = []  # of the GPU that is being read
        self._sampled: dict[str, Any] = {}  # the handles of the GPUs that tell their utilization, by UUID
        self._busy: dict[str, tuple[float, float]] = {}  # busy seconds, and when they were last added to

    def sample(self) -> None:
        """Adds to each GPU's busy time. The agent's questions do not, as they come at round intervals."""
        for uuid, handle in self._sampled.items():
            if (utilization := self._utilization(handle)) is not None:
                now, (seconds, since) = time.monotonic(), self._busy[uuid]
                self._busy[uuid] = seconds + utilization * (now - since), now

    def gpus(self) -> list[dict[str, Any]]:
        self._sampled = {}
        gpus = []
        for index in range(self._nvml.nvmlDeviceGetCount()):
            self._errors = []
            gpu = self._gpu(index)
            gpus.append({**gpu, "error": self._errors[0] if self._errors else None})
        return gpus

    def _gpu(self, index: int) -> dict[str, Any]:
        nvml = self._nvml
        handle = self._ask(nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            return {}
        gpu = self._names(handle)
        gpu["minor"] = self._ask(nvml.nvmlDeviceGetMinorNumber, handle)
        mode = self._ask(nvml.nvmlDeviceGetPersistenceMode, handle)
        gpu["is_persistent"] = None if mode is None else bool(mode)
        mig_modes = self._ask(nvml.nvmlDeviceGetMigMode, handle)
        if mig_modes and mig_modes[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            return {**gpu, "instances": self._instances(handle)}
        gpu |= self._use(handle)
        if (uuid := gpu["uuid"]) and (utilization := self._utilization(handle)) is not None:
            self._sampled[uuid] = handle
            gpu["utilization"], gpu["busy"] = utilization, self._busy.setdefault(uuid, (0, time.monotonic()))
        if (millijoules := self._ask(nvml.nvmlDeviceGetTotalEnergyConsumption, handle)) is not None:
            gpu["energy"] = millijoules / 1000
        return gpu

    def _utilization(self, handle: Any) -> float | None:
        rates = self._ask(self._nvml.nvmlDeviceGetUtilizationRates, handle)
        return None if rates is None else float(rates.gpu / 100)

    def _instances(self, gpu: Any) -> list[dict[str, Any]]:
        """A GPU's MIG instances, in the order of their device files, which is Slurm's."""
        nvml = self._nvml
        slots = range(self._ask(nvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
        handles = filter(None, (self._ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, i) for i in slots))
        instances = [
            {
                **self._names(handle),
                **self._use(handle),
                "gpu_instance_id": self._ask(nvml.nvmlDeviceGetGpuInstanceId, handle),
                "compute_instance_id": self._ask(nvml.nvmlDeviceGetComputeInstanceId, handle),
            }
            for handle in handles
        ]
        return sorted(instances, key=lambda it: (it["gpu_instance_id"] or 0, it["compute_instance_id"] or 0))

    def _names(self, handle: Any) -> dict[str, Any]:
        uuid = self._ask(self._nvml.nvmlDeviceGetUUID, handle)
        return {"uuid": uuid, "name": self._ask(self._nvml.nvmlDeviceGetName, handle) or ""}

    def _use(self, handle: Any) -> dict[str, Any]:
        """A device's memory and processes. The driver refuses that to all but root for a GPU in MIG mode."""
        nvml = self._nvml
        # Version 2 leaves out the memory that the driver reserves, so an untouched GPU has about 0.
        memory = self._ask(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        return {"memory": memory.used if memory else None, "processes": self._processes(handle)}

    def _processes(self, handle: Any) -> dict[int, int | None] | None:
        nvml = self._nvml
        compute = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        if compute is None:
            return None
        graphics = self._ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
        return {process.pid: process.usedGpuMemory for process in (*graphics, *compute)}

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Calls NVML. Returns None for what this GPU cannot tell, and after an error, which is noted."""
        try:
            return call(*arguments)
        except self._nvml.NVMLError as error:
            if error.value not in self._routine and not self._errors:
                self._errors.append(str(error))
            return None


def _serve(nvml: Any, reply: Callable[[dict[str, Any]], None]) -> None:
    driver = _Driver(nvml)
    due = time.monotonic() + _SECONDS_BETWEEN_SAMPLES
    while True:
        if select.select([0], [], [], max(0, due - time.monotonic()))[0]:
            if not os.read(0, 1):
                return
            reply({"gpus": driver.gpus()})
        else:
            driver.sample()
            due = max(due + _SECONDS_BETWEEN_SAMPLES, time.monotonic())


def main(search_path: list[str]) -> None:
    sys.path[:] = search_path
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # the agent ends it, after its last reading
        signal.signal(number, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library prints its warnings

    def reply(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        nvml = import_module("pynvml")
    except ImportError:
        reply({"no_binding": True})
        return
    try:
        nvml.nvmlInit()
        try:
            _serve(nvml, reply)
        finally:
            nvml.nvmlShutdown()
    except Exception as error:
        reply({"error": str(error)})


if __name__ == "__main__":
    main(sys.argv[1:])
