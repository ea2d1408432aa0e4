"""Gives each GPU of one sample to its jobs, with the figures that are a job's alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.node.gpu_order import gpu_type, slurm_order
from otel_slurm.node.nvml import Device
from otel_slurm.node.processes import ProcFs
from otel_slurm.node.slurm_conf import GpuConf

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

_ERROR = "NVML fails for a GPU ({}), so some of its metrics are absent; see nvidia-smi and the kernel's log"


@dataclass
class _Claim:
    """A job holds a device, or has processes on it, or both."""

    job: NodeJob
    process_memory: list[int | None] = field(default_factory=list)


class Attribution(NamedTuple):
    gpus: Sequence[Device]
    devices: dict[str, Device]  # whole GPUs and MIG instances, by UUID
    scheduled: Sequence[Device | None]  # those that Slurm gives to jobs; None for one that is not known
    of_jobs: list[JobGpu]
    shortfalls: dict[str, str]


class GpuAttributor:
    def __init__(self, processes: ProcFs) -> None:
        self._processes = processes

    def attribute(self, gpus: Sequence[Device], jobs: Sequence[NodeJob], conf: GpuConf) -> Attribution:
        devices = {device.uuid: device for gpu in gpus for device in gpu.instances or [gpu] if device.uuid}
        slots = slurm_order(conf, gpus)
        shortfalls = {}
        if slots is None:
            shortfalls["gpu_order_unknown"] = _NO_ORDER
        if not all(gpu.uuid for gpu in gpus):
            shortfalls["gpu_lost"] = _LOST
        elif errors := [gpu.error for gpu in gpus if gpu.error]:
            shortfalls["gpu_error"] = _ERROR.format(errors[0])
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
                        energy=device.energy if alone else None,
                        has_processes=bool(claim.process_memory),
                    )
                )
        if slots is not None:
            scheduled = [slot.device for slot in slots]
        else:  # their order is unknown, which does not matter if Slurm has them all
            scheduled = [*devices.values()] if conf.count in (0, len(devices)) else [None] * conf.count
        return Attribution(gpus, devices, scheduled, found, shortfalls)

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


def _own_memory(claim: _Claim, all_attributed: bool) -> int | None:
    """On a shared GPU. Under MPS a job's memory may be listed under a server that is in no job."""
    if None in claim.process_memory or not (claim.process_memory or all_attributed):
        return None
    return sum(filter(None, claim.process_memory))
