"""Gives each GPU of one sample to its jobs, with the figures that are a job's alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_slurm.model.node_jobs import JobGpu, NodeJob
from otel_slurm.node.gpu_holdings import GpuHoldings
from otel_slurm.node.gpu_order import gpu_type
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.nvml import Device
from otel_slurm.node.processes import ProcFs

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
        self._holdings = GpuHoldings()

    def attribute(self, gpus: Sequence[Device], jobs: Sequence[NodeJob], conf: GpuConf) -> Attribution:
        devices = {device.uuid: device for gpu in gpus for device in gpu.instances or [gpu] if device.uuid}
        claims: dict[str, dict[str, _Claim]] = defaultdict(dict)  # by UUID, then by the job's cgroup
        is_traced = {
            uuid: self._add_processes(device, jobs, claims[uuid]) for uuid, device in devices.items()
        }
        used = {job.cgroup: {uuid for uuid in devices if job.cgroup in claims[uuid]} for job in jobs}
        slots, held, shortfalls = self._holdings.match(gpus, jobs, conf, used)
        if not all(gpu.uuid for gpu in gpus):
            shortfalls["gpu_lost"] = _LOST
        elif errors := [gpu.error for gpu in gpus if gpu.error]:
            shortfalls["gpu_error"] = _ERROR.format(errors[0])
        places: dict[str | None, tuple[int, str | None]] = {}
        if not conf.others:  # each slurmd counts from 0
            places = {slot.device.uuid: (i, slot.type) for i, slot in enumerate(slots or ()) if slot.device}
        for job in jobs:
            for gpu in held[job.cgroup]:
                claims[gpu.uuid].setdefault(job.cgroup, _Claim(job))
                places[gpu.uuid] = gpu.slurm_index, gpu.type

        found = []
        for uuid, device in devices.items():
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
                        memory=device.memory if alone else _own_memory(claim, is_traced[uuid]),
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
        """Adds the device's processes to their jobs' claims, and returns whether each belongs to a job."""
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
    """The memory of a job's own processes on a shared GPU, or None if that is not known.

    Under MPS, a job's memory may be listed under a server that is in no job.
    """
    if None in claim.process_memory or not (claim.process_memory or all_attributed):
        return None
    return sum(filter(None, claim.process_memory))
