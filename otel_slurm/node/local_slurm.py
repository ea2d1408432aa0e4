"""This node's Slurm settings, kept between samples."""

import time

from otel_slurm.config.node import NodeSettings
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.prolog import SCRIPTS, installed
from otel_slurm.node.slurm_conf import NodeConf
from otel_slurm.node.slurmd import find_slurmds
from otel_slurm.slurm.conf_file import find_slurm_conf

_LONGEST_USE = 600  # seconds; a change to an included file shows only then


class LocalSlurm:
    """The settings as of one moment."""

    def __init__(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._due = time.monotonic() + _LONGEST_USE
        self._stamp = self._current_stamp()
        self._slurmds = find_slurmds(settings.proc_root)
        self._gpus: dict[str, GpuConf] = {}
        self.conf = NodeConf(find_slurm_conf(settings.slurm_conf))
        self.name = self.conf.own_name(self._slurmds)
        self.has_scripts = all(installed(self.conf, script) for script in SCRIPTS)

    @property
    def is_stale(self) -> bool:
        return time.monotonic() >= self._due or self._current_stamp() != self._stamp

    def gpus(self, node: str) -> GpuConf:
        if node not in self._gpus:
            try:
                self._gpus[node] = self.conf.gpu_conf(node, self._slurmds)
            except ValueError:  # the source gpus reports the line
                self._gpus[node] = GpuConf(node)
        return self._gpus[node]

    def _current_stamp(self) -> int | None:
        path = find_slurm_conf(self._settings.slurm_conf)
        try:
            return path.stat().st_mtime_ns if path else None
        except OSError:
            return None
