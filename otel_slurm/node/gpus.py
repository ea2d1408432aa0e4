"""The source `gpus`: each GPU of each job, with the figures that are that job's alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.node.gpu_order import gpu_type, slurm_order
from otel_slurm.node.nvml import Device
from otel_slurm.node.processes import ProcFs
from otel_slurm.node.slurm_conf import GpuConf
from otel_slurm.slurm.backend import Parsed

_NO_ORDER = (
    "Slurm's GPU indexes cannot be matched to devices, so GPUs that no process uses are absent; "
    "the agent must see all of the node's GPUs, and in [node], slurm_conf must have gres.conf beside it "
    "and name must be the NodeName"
)
_NOT_FOUND = (
    "a job holds a GPU that cannot be matched to a device, so it is absent unless a process uses it; "
    "check the files in gres.conf, and add Flags=env_uuid there if the node mixes MIG and whole GPUs"
)
_LOST = "a GPU does not answer, so its metrics are absent; see nvidia-smi and the kernel's log"


@dataclass
class _Claim:
    """A job holds a device, or has processes on it, or both."""

    job: NodeJob
    process_memory: list[int | None] = field(default_factory=list)


class _Energy(NamedTuple):
    of_device: float  # at the last reading
    of_job: float


class GpuAttributor:
    def __init__(self, processes: ProcFs) -> None:
        self._processes = processes
        self._energy: dict[tuple[str, int, str], _Energy] = {}  # by the job's cgroup and run, and the UUID

    def attribute(
        self, gpus: Sequence[Device], jobs: Sequence[NodeJob], conf: GpuConf
    ) -> Parsed[list[JobGpu]]:
        devices = {device.uuid: device for gpu in gpus for device in gpu.instances or [gpu] if device.uuid}
        slots = slurm_order(conf, gpus)
        shortfalls = {}
        if slots is None:
            shortfalls["gpu_order_unknown"] = _NO_ORDER
        if not all(gpu.uuid for gpu in gpus):
            shortfalls["gpu_lost"] = _LOST
        places = {slot.device.uuid: (i, slot.type) for i, slot in enumerate(slots or ()) if slot.device}

        claims: dict[str, dict[str, _Claim]] = defaultdict(dict)  # by UUID, then by the job's cgroup
        for job in jobs:
            for index, uuid in job.identity.gpus:
                slot = slots[index] if slots and index < len(slots) else None
                device = devices.get(uuid or "") or (slot.device if slot else None)
                if device and device.uuid:
                    claims[device.uuid][job.cgroup] = _Claim(job)
                    places.setdefault(device.uuid, (index, None))
                elif slots and not device:
                    shortfalls["gpu_not_found"] = _NOT_FOUND

        found = []
        for uuid, device in devices.items():
            all_attributed = self._add_processes(device, jobs, claims[uuid])
            slurm_index, kind = places.get(uuid, (None, None))
            for claim in claims[uuid].values():
                # Users also set MPS's variable for a GPU that they hold whole.
                may_share = claim.job.identity.shares_gpus and not conf.whole_gpus_only
                alone = len(claims[uuid]) == 1 and not may_share
                found.append(
                    JobGpu(
                        job=claim.job,
                        uuid=uuid,
                        index=slurm_index,
                        type=kind or gpu_type(device, conf),
                        utilization=device.utilization if alone else None,
                        memory=device.memory if alone else _own_memory(claim, all_attributed),
                        energy=self._energy_of(claim.job, uuid, device.energy if alone else None),
                    )
                )
        running = {(job.cgroup, job.run) for job in jobs}
        self._energy = {key: energy for key, energy in self._energy.items() if key[:2] in running}
        return Parsed(found, shortfalls)

    def _add_processes(self, device: Device, jobs: Sequence[NodeJob], claims: dict[str, _Claim]) -> bool:
        """Returns whether every process on the device is known to be some job's."""
        all_attributed = device.processes is not None
        for pid, memory in (device.processes or {}).items():
            try:
                cgroups = self._processes.cgroups(pid)
            except PermissionError:  # /proc has hidepid, which the source cgroups reports
                cgroups = ""
            if job := next((job for job in jobs if f"/{job.cgroup}/" in cgroups), None):
                claims.setdefault(job.cgroup, _Claim(job)).process_memory.append(memory)
            else:
                all_attributed = False
        return all_attributed

    def _energy_of(self, job: NodeJob, uuid: str, of_device: float | None) -> float | None:
        """Starts again after a reading in which it was unknown, as a part may have been another job's."""
        key = (job.cgroup, job.run, uuid)
        if of_device is None:
            self._energy.pop(key, None)
            return None
        last = self._energy.get(key, _Energy(of_device, 0))
        # The device's total restarts when the driver is reloaded.
        added = of_device - last.of_device if of_device >= last.of_device else of_device
        self._energy[key] = _Energy(of_device, last.of_job + added)
        return round(last.of_job + added, 3)


def _own_memory(claim: _Claim, all_attributed: bool) -> int | None:
    """On a shared GPU. Under MPS a job's memory may be listed under a server that is in no job."""
    if None in claim.process_memory or not (claim.process_memory or all_attributed):
        return None
    return sum(filter(None, claim.process_memory))
