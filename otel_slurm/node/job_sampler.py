"""The source `cgroups`: follows each run from sample to sample, and keeps its final values when it ends."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from otel_slurm.config.node import NodeSettings
from otel_slurm.model.node_jobs import CgroupUsage, JobEnd, NodeJob, RunKey
from otel_slurm.node.files import read_bytes, read_pids
from otel_slurm.node.job_reader import JobReader
from otel_slurm.node.oom_kills import OomKills
from otel_slurm.slurm.backend import Parsed

_LONGEST_GAP = 15  # seconds between two samples, within which a job's start or end can be placed
_SECONDS_BETWEEN_FULL_SAMPLES = 30  # the others read only what changes from second to second
_STEPS_FROM_THE_START = ("step_extern", "step_batch")
_START_TIME = 19  # in /proc/PID/stat, counted from the field after the name


@dataclass
class _Run:
    """What the samples have shown of one run."""

    job: NodeJob  # as in the last sample
    seen_at: float
    seconds: float | None  # that it has run; None if its start is not known
    unseen: float  # of those, before the agent saw it
    usage: CgroupUsage = field(default_factory=CgroupUsage)  # of the last sample in which it had a cgroup
    # Without PrologFlags=Contain an allocation has a new cgroup for each step. These are the earlier ones'.
    earlier_cpu_time: float = 0
    earlier_kills: int | None = 0
    kernel_peak: int | None = None
    memory_peak: int | None = None
    cpu_time_at_reading: float = 0
    end: JobEnd | None = None
    is_rerun: bool = False

    def note(self, job: NodeJob, now: float, kills: OomKills) -> None:
        usage = job.usage
        has_new_cgroup = usage.cpu_time is not None and usage.cpu_time < (self.usage.cpu_time or 0)
        if self.job.folders and (has_new_cgroup or not job.folders):
            self.leave_cgroups(kills)
        if self.seconds is not None and not job.suspended:
            self.seconds += now - self.seen_at
        self.job, self.seen_at = job, now
        if job.folders:
            # In cgroup v1 the controllers of an ending job go one by one, and a sample may fall in between.
            if usage.cpu_time is None:
                usage = replace(usage, cpu_time=self.usage.cpu_time)
            self.usage = usage
            self.kernel_peak = _larger(self.kernel_peak, usage.memory_peak)
            self.memory_peak = _larger(self.memory_peak, usage.memory)

    def leave_cgroups(self, kills: OomKills) -> None:
        """Adds the final counts of the run's cgroups, which are gone, to its totals."""
        usage = self.usage
        self.earlier_cpu_time += usage.cpu_time or 0
        self.earlier_kills = _sum(self.earlier_kills, kills.of(self.job.folders, usage.oom_kills))
        self.usage = replace(usage, cpu_time=_nothing(usage.cpu_time), oom_kills=_nothing(usage.oom_kills))

    def for_reading(self, seconds_since_reading: float | None) -> NodeJob:
        cpu_time = None if self.usage.cpu_time is None else self.earlier_cpu_time + self.usage.cpu_time
        cpus_busy = None
        if cpu_time is not None:
            if seconds_since_reading:
                cpus_busy = max(0, cpu_time - self.cpu_time_at_reading) / seconds_since_reading
            self.cpu_time_at_reading = cpu_time
        usage = replace(
            self.usage if self.end else self.job.usage,
            cpu_time=cpu_time,
            oom_kills=_sum(self.earlier_kills, self.usage.oom_kills),
            memory_peak=self.kernel_peak,
        )
        job = replace(self.job, usage=usage, cpus_busy=cpus_busy, memory_peak=self.memory_peak)
        is_rerun, self.is_rerun = self.is_rerun, False
        return replace(job, end=self.end, is_rerun=is_rerun)


class JobSampler:
    """Samples the jobs between readings and for each one. Its methods may be called from any thread."""

    def __init__(self, settings: NodeSettings) -> None:
        self.running: Sequence[NodeJob] = ()  # as of the last sample
        self._proc_root = settings.proc_root
        self._reader = JobReader(settings)
        self._kills = OomKills()
        self._lock = threading.Lock()
        self._runs: dict[RunKey, _Run] = {}
        self._ended: list[_Run] = []  # since the last reading
        self._ended_ids: set[tuple[str, str]] = set()  # their nodes and job ids
        self._last_sample: float | None = None
        self._full_sample_due = 0.0
        self._last_reading: float | None = None

    @property
    def node_name(self) -> str:
        return self._reader.node_name

    def sample(self) -> None:
        with self._lock:
            self._sample(quickly=time.monotonic() < self._full_sample_due)

    def read(self) -> Parsed[list[NodeJob]]:
        """The jobs that have ended since the last reading, and then those that run."""
        with self._lock:
            shortfalls, now = self._sample(), time.monotonic()
            seconds = None if self._last_reading is None else now - self._last_reading
            jobs = [run.for_reading(seconds) for run in (*self._ended, *self._runs.values())]
            self._ended, self._ended_ids, self._last_reading = [], set(), now
            return Parsed(jobs, shortfalls)

    def take_endings_of(self, previous: "JobSampler") -> None:
        self._ended, previous._ended = previous._ended, []

    def close(self) -> None:
        if self._lock.acquire(timeout=1):  # a stuck sample must not keep the agent from ending
            self._kills.close()
            self._lock.release()

    def _sample(self, quickly: bool = False) -> dict[str, str]:
        found = self._reader.read(quickly)
        now = time.monotonic()
        if not quickly:
            self._full_sample_due = now + _SECONDS_BETWEEN_FULL_SAMPLES
        gap = None if self._last_sample is None else now - self._last_sample
        self._kills.update(folder for job in found.value for folder in job.folders)
        jobs = {job.key: job for job in found.value}
        for key in [key for key in self._runs if key not in jobs]:
            self._end(self._runs.pop(key), now)
        for key, job in jobs.items():
            if key not in self._runs:
                self._runs[key] = self._new_run(job, now, gap)
                self._runs[key].is_rerun = (job.node, job.id) in self._ended_ids
            self._runs[key].note(job, now, self._kills)
        self.running, self._last_sample = found.value, now
        return found.shortfalls

    def _new_run(self, job: NodeJob, now: float, gap: float | None) -> _Run:
        if gap is not None and gap <= _LONGEST_GAP:
            return _Run(job, now, seconds=gap / 2, unseen=gap / 2)
        age = _age_by_slurmstepd(job.folders, self._proc_root)
        return _Run(job, now, seconds=age, unseen=_least_age(job.folders) if age is None else age)

    def _end(self, run: _Run, now: float) -> None:
        """Ends a run, halfway between the last sample that had it and this one."""
        if run.job.folders:
            run.leave_cgroups(self._kills)
        gap = now - run.seen_at
        seconds = run.seconds + gap / 2 if run.seconds is not None and gap <= _LONGEST_GAP else None
        run.end = JobEnd(time.time() - gap / 2, seconds, run.unseen + gap / 2)
        self._ended.append(run)
        self._ended_ids.add((run.job.node, run.job.id))


def _larger(one: int | None, other: int | None) -> int | None:
    return other if one is None or (other is not None and other > one) else one


def _sum(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def _nothing(amount: float | None) -> int | None:
    """0 if the amount can be measured, and otherwise None."""
    return None if amount is None else 0


def _age_by_slurmstepd(folders: Sequence[str], proc_root: str) -> float | None:
    """How long a job has run, by the age of its slurmstepd. None if no step began with the job."""
    steps = [f"{folder}/{step}" for folder in folders for step in _STEPS_FROM_THE_START]
    # slurmstepd is in the step's `slurm` in cgroup v2, and in the step itself in v1.
    pids = [pid for step in steps for pid in (read_pids(f"{step}/slurm") or read_pids(step))[:1]]
    ages = [age for pid in pids if (age := _age_of_process(f"{proc_root}/{pid}")) is not None]
    return max(ages, default=None)


def _least_age(folders: Sequence[str]) -> float:
    """The age of a job's cgroups. The job can be older, as the kernel may date a cgroup anew at a look-up."""
    try:
        return max((time.time() - Path(folder).stat().st_mtime for folder in folders), default=0)
    except OSError:
        return 0


def _age_of_process(path: str) -> float | None:
    try:
        fields = (read_bytes(f"{path}/stat") or b"").rpartition(b")")[2].split()
    except PermissionError:
        return None
    if len(fields) <= _START_TIME:
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[_START_TIME]) / os.sysconf("SC_CLK_TCK")
