"""Answers for the sources of a compute node, from its own files and its GPU driver."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.node import NodeSettings
from otel_slurm.config.schema import changed
from otel_slurm.config.unmatched import NO_MATCH, find_mismatches, losses
from otel_slurm.model.node_jobs import UNKNOWN, JobGpu, NodeGpus, NodeJob
from otel_slurm.model.snapshot import SourceName
from otel_slurm.node.gpu_sampler import GpuSampler
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.job_sampler import JobSampler
from otel_slurm.node.slurm_conf import read_gpu_conf
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.conf_file import (
    find_slurm_conf,
    read_cluster_name,
    read_partition_names,
    read_private_data,
)
from otel_slurm.support.errors import NotOffered, SourceError

log = logging.getLogger(__name__)

# Seconds between samples. A sample's cost grows with the jobs, so many jobs are sampled less often.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_JOB = 3, 6, 1 / 32


class NeedsCgroups(SourceError):
    remedy = "fix the source cgroups first"


class GpuConfUnreadable(SourceError):
    remedy = "correct the line, or set slurm_conf in [node] to the file that slurmd reads"


class NodeBackend:
    def __init__(
        self, settings: NodeSettings, conf_max_age: float, filters: ClusterSettings, timeout: float
    ) -> None:
        """slurm.conf and gres.conf are read again after `conf_max_age` seconds."""
        self._settings = settings
        self._filters = filters
        self._conf_max_age = conf_max_age
        self._jobs = JobSampler(settings)
        self._gpus = GpuSampler(settings, timeout)
        self._sampling = threading.Thread(target=self._sample_until_closed, name="sampling", daemon=True)
        self._closed = threading.Event()
        self._cluster_name: str | None = None
        self._gpu_conf = GpuConf()
        self._gpu_conf_due = 0.0
        self._has_nvidia = False

    @property
    def node_name(self) -> str:
        return self._jobs.node_name

    @property
    def gpus_of_ended_jobs(self) -> Sequence[JobGpu]:
        """The GPUs of the jobs that ended in the last reading, even if NVML did not answer for it."""
        return self._gpus.of_ended_jobs

    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        if name == "cgroups":
            return self._read_jobs()
        if name == "gpus":
            return self._read_gpus(poll)
        raise NotOffered(f"a node has no source {name}")

    def cluster_name(self) -> str | None:
        """The ClusterName in slurm.conf.

        It is looked for at each reading until it is found, since a configless slurmd may start after the
        agent.
        """
        if self._cluster_name is None:
            self._cluster_name = read_cluster_name(find_slurm_conf(self._settings.slurm_conf))
        return self._cluster_name

    def private_data(self) -> frozenset[str] | None:
        """What PrivateData hides, by slurm.conf as it is now. None if that cannot be read."""
        return read_private_data(find_slurm_conf(self._settings.slurm_conf))

    def start_sampling(self) -> None:
        """Samples between readings from now on. Without that, each reading is the only sample."""
        if self._sampling.ident is None:
            self._sampling.start()

    def take_over(self, previous: "NodeBackend") -> None:
        """Goes on from what a backend with other settings has sampled, as far as it read the same node."""
        if changed(self._settings, disable=()) == changed(previous._settings, disable=()):
            self._jobs, previous._jobs = previous._jobs, self._jobs
            self._gpus, previous._gpus = previous._gpus, self._gpus
        else:
            self._jobs.take_endings_of(previous._jobs)

    def begin_stopping(self) -> None:
        self._gpus.begin_stopping()

    def close(self) -> None:
        self._closed.set()
        self._gpus.close()
        self._jobs.close()

    def _sample_until_closed(self) -> None:
        pause, has_logged = 0.0, False
        while not self._closed.wait(pause):
            try:
                self._jobs.sample()
                if self._settings.gpus:
                    self._gpus.sample(self._jobs.running, self._current_gpu_conf)
            except (SourceError, NotOffered):
                pass  # a reading meets it too, and reports it
            except Exception:
                if not has_logged:
                    log.exception("a sample failed; please report this")
                has_logged = True
            pause = min(max(_SHORTEST_PAUSE, len(self._jobs.running) * _PAUSE_PER_JOB), _LONGEST_PAUSE)

    def _read_jobs(self) -> Parsed[list[NodeJob]]:
        jobs = self._jobs.read()
        if self._filters.excluded_values:
            pools = read_partition_names(find_slurm_conf(self._settings.slurm_conf))
            of_jobs = {job.identity.partition for job in jobs.value} - {UNKNOWN}  # scontrol can add one
            if problem := losses(find_mismatches(self._filters, pools and pools | of_jobs, queues=())):
                jobs.shortfalls[NO_MATCH] = problem
        return jobs

    def _read_gpus(self, poll: PollContext) -> Parsed[NodeGpus]:
        jobs = poll.wait_for("cgroups")
        conf = self._current_gpu_conf()
        if jobs is None:
            raise NeedsCgroups("without the jobs' cgroups, no GPU can be attributed")
        return self._gpus.read(self.node_name, jobs, conf, poll.remaining())

    def _current_gpu_conf(self) -> GpuConf:
        """The GPUs' configuration, which is read again when due. Raises NotOffered without NVIDIA's GPUs."""
        nodes = {self.node_name, *(job.node for job in self._jobs.running)}
        configured = {self._gpu_conf.node, *self._gpu_conf.others}
        if time.monotonic() >= self._gpu_conf_due or not nodes <= configured:
            slurm_conf = find_slurm_conf(self._settings.slurm_conf)
            try:
                self._gpu_conf = read_gpu_conf(
                    slurm_conf,
                    self.node_name,
                    self._settings.proc_root,
                    None if self._settings.name else nodes,
                )
            except ValueError as error:
                raise GpuConfUnreadable(f"slurm.conf or gres.conf is unreadable: {error}") from None
            if slurm_conf:
                self._gpu_conf_due = time.monotonic() + self._conf_max_age
        # This never turns false again: a driver that goes away is a failure.
        self._has_nvidia = (
            self._has_nvidia
            or self._gpu_conf.has_nvidia
            or Path(self._settings.proc_root, "driver/nvidia").exists()
        )
        if not self._has_nvidia:
            raise NotOffered("this node has no NVIDIA GPUs")
        return self._gpu_conf
