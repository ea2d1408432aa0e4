"""Answers for the sources of a compute node, from its own files and its GPU driver."""

import time
from pathlib import Path
from typing import Any

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.node import NodeSettings
from otel_slurm.config.unmatched import NO_MATCH, find_mismatches, losses
from otel_slurm.model.node_jobs import UNKNOWN, JobGpu, NodeJob
from otel_slurm.model.snapshot import SourceName
from otel_slurm.node.gpus import GpuAttributor
from otel_slurm.node.jobs import JobReader
from otel_slurm.node.nvml import read_devices
from otel_slurm.node.processes import ProcFs
from otel_slurm.node.slurm_conf import GpuConf, read_gpu_conf
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.conf_file import (
    find_slurm_conf,
    read_cluster_name,
    read_partition_names,
    read_private_data,
)
from otel_slurm.support.errors import NotOffered, SourceError


class NeedsCgroups(SourceError):
    remedy = "fix the source cgroups first"


class GpuConfUnreadable(SourceError):
    remedy = "correct the line, or set slurm_conf in [node] to the file that slurmd reads"


class NodeBackend:
    def __init__(self, settings: NodeSettings, conf_max_age: float, filters: ClusterSettings) -> None:
        """slurm.conf and gres.conf are read again after `conf_max_age` seconds."""
        self._settings = settings
        self._filters = filters
        self._conf_max_age = conf_max_age
        self._jobs = JobReader(settings)
        self._gpus = GpuAttributor(ProcFs(settings.proc_root))
        self._cluster_name: str | None = None
        self._gpu_conf = GpuConf()
        self._gpu_conf_due = 0.0
        self._has_nvidia = False

    @property
    def node_name(self) -> str:
        return self._jobs.node_name

    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        if name == "cgroups":
            return self._read_jobs()
        if name == "gpus":
            return self._read_gpus(poll)
        raise NotOffered(f"a node has no source {name}")

    def cluster_name(self) -> str | None:
        """Tried at each reading until it is found, since a configless slurmd may start after the agent."""
        if self._cluster_name is None:
            self._cluster_name = read_cluster_name(find_slurm_conf(self._settings.slurm_conf))
        return self._cluster_name

    def private_data(self) -> frozenset[str] | None:
        """What PrivateData hides, by slurm.conf as it is now. None if that cannot be read."""
        return read_private_data(find_slurm_conf(self._settings.slurm_conf))

    def close(self) -> None:
        """Nothing stays open between readings."""

    def _read_jobs(self) -> Parsed[list[NodeJob]]:
        jobs = self._jobs.read()
        if self._filters.excluded_values:
            pools = read_partition_names(find_slurm_conf(self._settings.slurm_conf))
            of_jobs = {job.identity.partition for job in jobs.value} - {UNKNOWN}  # scontrol can add one
            if problem := losses(find_mismatches(self._filters, pools and pools | of_jobs, queues=())):
                jobs.shortfalls[NO_MATCH] = problem
        return jobs

    def _read_gpus(self, poll: PollContext) -> Parsed[list[JobGpu]]:
        jobs = poll.wait_for("cgroups")
        conf = self._current_gpu_conf()
        # This never turns false again: a driver that goes away is a failure.
        self._has_nvidia = (
            self._has_nvidia
            or any(device.minor is not None for device in conf.devices)
            or Path(self._settings.proc_root, "driver/nvidia").exists()
        )
        if not self._has_nvidia:
            raise NotOffered("this node has no NVIDIA GPUs")
        devices = read_devices()
        if jobs is None:
            raise NeedsCgroups("without the jobs' cgroups, no GPU can be attributed")
        return self._gpus.attribute(devices, jobs, conf)

    def _current_gpu_conf(self) -> GpuConf:
        if time.monotonic() >= self._gpu_conf_due:
            slurm_conf = find_slurm_conf(self._settings.slurm_conf)
            try:
                self._gpu_conf = read_gpu_conf(slurm_conf, self.node_name)
            except ValueError as error:
                raise GpuConfUnreadable(f"slurm.conf or gres.conf is unreadable: {error}") from None
            if slurm_conf:
                self._gpu_conf_due = time.monotonic() + self._conf_max_age
        return self._gpu_conf
