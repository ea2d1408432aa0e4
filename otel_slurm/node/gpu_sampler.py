"""The source `gpus`: samples the devices, and keeps NVML open only while a job holds one."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from otel_slurm.config.node import NodeSettings
from otel_slurm.model.node_jobs import GpuState, JobGpu, NodeGpus, NodeJob, RunKey
from otel_slurm.node.gpu_attribution import Attribution, GpuAttributor
from otel_slurm.node.gpu_ledger import GpuLedger
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.nvml import Device, NoAnswer, Nvml
from otel_slurm.node.processes import ProcFs
from otel_slurm.slurm.backend import Parsed
from otel_slurm.support.errors import SourceError

# How often memory, energy and processes are read. nvml_worker.py samples utilization more often.
_SECONDS_BETWEEN_SAMPLES = 5
_PATIENCE = 5  # seconds for which a reading waits for NVML once it is open
_SHORT_PATIENCE = 0.5  # between readings, and after it has failed to answer


class GpuSampler:
    """Samples the GPUs between readings and for each one. Its methods may be called from any thread."""

    def __init__(self, settings: NodeSettings, timeout: float) -> None:
        self.of_ended_jobs: Sequence[JobGpu] = ()  # of the last reading
        self._nvml = Nvml(timeout)
        self._attributor = GpuAttributor(ProcFs(settings.proc_root))
        self._ledger = GpuLedger()
        self._lock = threading.Lock()
        self._opening = 0
        self._last: Attribution | None = None
        self._holders: set[RunKey] = set()  # the runs that Slurm had given a GPU at the last sample
        self._due = 0.0
        self._failure: SourceError | None = None
        self._is_stopping = False

    def sample(self, jobs: Sequence[NodeJob], conf: Callable[[], GpuConf]) -> None:
        """Takes a sample between readings, if one is due. After a failure, it waits for the next reading."""
        holders = _holders(jobs)
        is_wanted = self._nvml.is_open or (holders and not self._failure)
        is_due = holders != self._holders or time.monotonic() >= self._due
        if is_wanted and is_due and not self._is_stopping and self._lock.acquire(blocking=False):
            earlier_failure = self._failure
            try:
                self._sample(jobs, conf(), _SHORT_PATIENCE)
            except NoAnswer:
                if self._nvml.is_open:  # it may be merely slow, which is for a reading to judge
                    self._failure = earlier_failure
            except SourceError as error:  # also when gres.conf has become unreadable
                self._failure = error
                self._nvml.close()
            finally:
                self._lock.release()

    def read(
        self, node: str, jobs: Sequence[NodeJob], conf: GpuConf, seconds_left: float
    ) -> Parsed[NodeGpus]:
        """Takes a sample, and gives the reading's GPUs. `jobs` include those that have just ended."""
        running = [job for job in jobs if not job.end]
        with self._lock:
            try:
                if not self._is_stopping:
                    if self._nvml.is_asked:  # that answer would be an old one
                        self._sample(running, conf, self._patience(seconds_left))
                    self._sample(running, conf, self._patience(seconds_left))
            finally:
                gpus, were_busy = self._ledger.take(jobs)
                self.of_ended_jobs = [gpu for gpu in gpus if gpu.job.end]
            if self._failure or not (last := self._last):
                raise self._failure or NoAnswer("NVML was not asked before the agent stopped")
        states = Counter(_state(device, were_busy) for device in last.scheduled)
        without_persistence = sum(gpu.is_persistent is False for gpu in last.gpus)
        return Parsed(NodeGpus(node, gpus, states, without_persistence), dict(last.shortfalls))

    def begin_stopping(self) -> None:
        """Stops asking NVML. A reading now gives the last sample, so that a hung driver cannot hold it up."""
        self._is_stopping = True
        if self._lock.acquire(timeout=_SHORT_PATIENCE):
            self._lock.release()
        else:
            self._nvml.interrupt()

    def close(self) -> None:
        self.begin_stopping()
        with self._lock:
            self._nvml.close()

    def _patience(self, seconds_left: float) -> float:
        """How long to wait for NVML's answer. Without persistence mode, opening it can take many seconds."""
        if isinstance(self._failure, NoAnswer):
            return min(seconds_left, _SHORT_PATIENCE)
        has_answered = self._nvml.is_open and self._opening == self._nvml.openings
        return min(seconds_left, _PATIENCE) if has_answered else seconds_left

    def _sample(self, jobs: Sequence[NodeJob], conf: GpuConf, patience: float) -> None:
        try:
            gpus = self._nvml.devices(patience)
        except SourceError as error:
            if not self._is_stopping:  # stopping interrupts it, which is no fault of the driver's
                self._failure = error
            raise
        if self._opening != self._nvml.openings:
            self._opening = self._nvml.openings
            self._ledger.note_reopening()
        self._last = last = self._attributor.attribute(gpus, jobs, conf)
        self._ledger.note(last.of_jobs, last.devices, jobs)
        self._failure, self._holders = None, _holders(jobs)
        self._due = time.monotonic() + _SECONDS_BETWEEN_SAMPLES
        if not (self._holders or last.of_jobs):
            self._nvml.close()
        elif self._nvml.needs_restart:
            self._nvml.close()
            self._due = 0


def _holders(jobs: Sequence[NodeJob]) -> set[RunKey]:
    return {job.key for job in jobs if job.identity.gpus}


def _state(device: Device | None, were_busy: set[str]) -> GpuState:
    if device is None or device.utilization is None:
        return "unknown"
    return "busy" if device.uuid in were_busy else "idle"
