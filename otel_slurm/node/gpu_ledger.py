"""Adds up what each job does on each of its GPUs, from sample to sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from otel_slurm.model.node_jobs import JobGpu, NodeJob, RunKey
from otel_slurm.node.nvml import BusyTime, Device

_SHORTEST_MEAN = 0.5  # seconds; for less, the driver's own last period says more
_USUAL_DELAY = 1.5  # seconds from a job's end to the sample that notices it


@dataclass
class _DeviceUse:
    """One run's use of one device."""

    gpu: JobGpu  # as in the last sample that had it
    is_current: bool = True  # the last sample of the running job had it
    was_used: bool = False  # a process of the job has been on it
    mark: BusyTime | None = None  # the device's, at the last sample in which it was this job's alone
    device_energy: float | None = None  # at that sample too
    busy: float = 0
    measured: float = 0
    energy: float = 0
    memory_peak: int | None = None
    at_reading: tuple[float, float] = (0, 0)  # `busy` and `measured` at the last reading

    def note(self, gpu: JobGpu, device: Device) -> None:
        self.gpu, self.is_current = gpu, True
        self.was_used |= gpu.has_processes
        if gpu.memory is not None:
            self.memory_peak = max(gpu.memory, self.memory_peak or 0)
        self.add(None if gpu.utilization is None else device.busy, gpu.energy)

    def add(self, mark: BusyTime | None, device_energy: float | None, after_end: float = 0) -> None:
        """Counts the time since the last sample, if the device was this job's alone at both."""
        if mark and self.mark:
            busy = mark.seconds - self.mark.seconds
            self.busy += busy
            self.measured += max(busy, mark.until - self.mark.until - after_end)
        if device_energy is not None and self.device_energy is not None:
            # The device's total restarts when the driver is reloaded.
            self.energy += device_energy - (self.device_energy if device_energy >= self.device_energy else 0)
        self.mark, self.device_energy = mark, device_energy

    def for_reading(self, job: NodeJob) -> JobGpu:
        """The job's totals on this device, with its mean utilization since the last reading."""
        gpu = replace(self.gpu, job=job, memory_peak=self.memory_peak)
        busy, measured = self.busy - self.at_reading[0], self.measured - self.at_reading[1]
        self.at_reading = self.busy, self.measured
        if gpu.energy is not None:
            gpu = replace(gpu, energy=round(self.energy, 3))
        if gpu.utilization is None:
            return gpu
        mean = round(busy / measured, 6) if measured >= _SHORTEST_MEAN else gpu.utilization
        return replace(
            gpu, utilization=mean, busy_time=round(self.busy, 3), measured_time=round(self.measured, 3)
        )


class GpuLedger:
    def __init__(self) -> None:
        self._uses: dict[tuple[RunKey, str], _DeviceUse] = {}  # with the UUID
        self._busy_seconds: dict[str, float] = {}  # each device's, at the last sample
        self._were_busy: set[str] = set()  # since the last reading

    def note(self, found: Sequence[JobGpu], devices: Mapping[str, Device], jobs: Sequence[NodeJob]) -> None:
        """Takes a sample in. `jobs` are those that run, and `devices` are by UUID."""
        current = {(gpu.job.key, gpu.uuid): gpu for gpu in found}
        running, taken = {job.key for job in jobs}, {gpu.uuid for gpu in found}
        for key, gpu in current.items():
            self._uses.setdefault(key, _DeviceUse(gpu)).note(gpu, devices[gpu.uuid])
        for (run, uuid), use in self._uses.items():
            if (run, uuid) in current:
                continue
            if run in running:
                use.is_current = False
            elif uuid in devices and uuid not in taken:
                # It has just ended, and no other job did the work since the last sample.
                use.add(devices[uuid].busy, devices[uuid].energy, _USUAL_DELAY)
            use.mark = use.device_energy = None

        before = self._busy_seconds
        self._busy_seconds = {uuid: device.busy.seconds for uuid, device in devices.items() if device.busy}
        for uuid, seconds in self._busy_seconds.items():
            if devices[uuid].utilization or seconds > before.get(uuid, 0):
                self._were_busy.add(uuid)

    def note_reopening(self) -> None:
        """Forgets the devices' busy times, which begin again from 0 when NVML is opened anew."""
        self._busy_seconds = {}
        for use in self._uses.values():
            use.mark = None

    def take(self, jobs: Sequence[NodeJob]) -> tuple[list[JobGpu], set[str]]:
        """The GPUs of a reading's jobs, and the UUIDs of all that were busy since the last reading."""
        by_run = {job.key: job for job in jobs}
        gpus = [
            use.for_reading(job)
            for (run, _), use in self._uses.items()
            if (job := by_run.get(run)) and (use.is_current or (job.end and use.was_used))
        ]
        running = {job.key for job in jobs if not job.end}
        self._uses = {key: use for key, use in self._uses.items() if key[0] in running}
        were_busy, self._were_busy = self._were_busy, set()
        return gpus, were_busy
