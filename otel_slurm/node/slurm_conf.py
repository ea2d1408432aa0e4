"""What a node agent needs from the node's own copy of Slurm's settings."""

import re
import socket
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from otel_slurm.node.gres_conf import GpuConf, parse_gpu_conf
from otel_slurm.node.mig_files import MigFiles
from otel_slurm.node.slurmd import Slurmd, find_slurmds, slurmd_of
from otel_slurm.slurm.conf_file import ConfFile, Line
from otel_slurm.slurm.formats.hostlist import iter_hosts
from otel_slurm.support.units import MIB


class NodeConf:
    """slurm.conf and cgroup.conf as they were read once. Without the files, it has Slurm's defaults."""

    def __init__(self, slurm_conf: Path | None) -> None:
        self._path = slurm_conf
        self._file = ConfFile(slurm_conf) if slurm_conf else None
        self._lines = self._file.lines if self._file else []
        # A site may give the agent only an excerpt, in which a missing setting means nothing.
        self.is_whole = bool(self._file and self._file.is_whole and self._value("slurmctldhost"))
        flags = set(self._value("prologflags").split(","))
        self.contains_jobs = bool(flags & {"contain", "x11", "runinjob"})  # each has a cgroup from its start
        self.runs_prolog_at_once = self.contains_jobs or "alloc" in flags
        # Then every job has a QOS, and nearly every job an account.
        self.has_accounting = "slurmdbd" in self._value("accountingstoragetype") or not self.is_whole
        self.has_gpus = "gpu" in self._value("grestypes").split(",")
        self._schedules_memory = {
            line["partitionname"]: "memory" in line["selecttypeparameters"].lower()
            for line in self._lines
            if "partitionname" in line and "selecttypeparameters" in line
        }
        parameters = self._value("selecttypeparameters")
        self._schedules_memory[""] = (
            "memory" in parameters if parameters else "linear" not in self._value("selecttype")
        )
        cgroup_conf = ConfFile(slurm_conf.with_name("cgroup.conf")) if slurm_conf else None
        self._allowed_percent = _number(cgroup_conf, "allowedramspace", 100)
        self._least_limit = _number(cgroup_conf, "minramspace", 30) * MIB

    def scripts(self, key: str) -> list[str]:
        """The paths and patterns of `prolog` or `epilog`, which may be given several times."""
        return [line[key] for line in self._lines if key in line]

    def memory_held(self, partition: str, limit: int | None, soft_limit: int | None) -> int | None:
        """What Slurm allocated to a job, from the limits that it then gave the cgroup."""
        if limit is None or not self._schedules_memory.get(partition, self._schedules_memory[""]):
            return None
        if min(limit, soft_limit or limit) == self._least_limit:  # any smaller job has this limit too
            return None
        if soft_limit and (soft_limit < limit or self._allowed_percent >= 100):
            return min(soft_limit, limit)
        return round(limit * 100 / self._allowed_percent / MIB) * MIB

    def own_name(self, slurmds: Sequence[Slurmd]) -> str:
        """The NodeName, found as slurmd finds it: from its -N, or from the line that has this host's name."""
        names = [slurmd.name for slurmd in slurmds if slurmd.name]
        if names and len(names) == len(slurmds):
            return min(names)
        host = socket.gethostname()
        short = host.partition(".")[0]
        try:
            for wanted in (short, host, "localhost"):
                if name := next((name for name, its_host in self._hosts() if its_host == wanted), None):
                    return name
        except ValueError:  # the source gpus reports the line
            pass
        return short

    def gpu_conf(self, node: str, slurmds: Sequence[Slurmd]) -> GpuConf:
        """Reads one node's GPU configuration. Raises ValueError for a host list that cannot be expanded."""
        if self._path is None:
            return GpuConf(node)
        gres_conf = ConfFile(self._path.with_name("gres.conf"), self._value("clustername"))
        slurmd = slurmd_of(node, slurmds)
        line = self._node_line(node)
        gres = line.get("gres", "") if line else None
        conf = parse_gpu_conf(gres_conf, node, slurmd.gres if slurmd and slurmd.gres else gres)
        if slurmd:
            conf.plugins, conf.in_container = slurmd.plugins, slurmd.in_container
            conf.visible_minors = slurmd.gpu_minors
        return conf

    def _value(self, key: str) -> str:
        """A setting of the whole cluster, in lower case."""
        lines = (line for line in reversed(self._lines) if key in line and "partitionname" not in line)
        return next(lines, {}).get(key, "").lower()

    def _node_line(self, node: str) -> Line | None:
        default: Line = {}
        for line in self._lines:
            if line.get("nodename", "").upper() == "DEFAULT":
                default = default | line
            elif node in iter_hosts(line.get("nodename", "")):
                return default | line
        return None

    def _hosts(self) -> Iterator[tuple[str, str]]:
        """Each NodeName with its NodeHostname."""
        for line in self._lines:
            names = line.get("nodename", "")
            yield from zip(iter_hosts(names), iter_hosts(line.get("nodehostname", names)), strict=False)


def read_gpu_conf(
    slurm_conf: Path | None, node: str, proc_root: str, others: Set[str] | None = None
) -> GpuConf:
    """Reads the node's GPU configuration. Raises ValueError for a list that cannot be expanded.

    `others` are the nodes that have jobs on this host. With them, it also reads that of each other slurmd.
    """
    settings, slurmds = NodeConf(slurm_conf), find_slurmds(proc_root)
    conf = settings.gpu_conf(node, slurmds)
    if others is not None:
        names = {*others, *(slurmd.name for slurmd in slurmds if slurmd.name)} - {node}
        conf.others = {name: settings.gpu_conf(name, slurmds) for name in sorted(names)}
    mig_files = MigFiles.read(proc_root)
    for each in (conf, *conf.others.values()):
        each.mig_files = mig_files
    return conf


def _number(conf: ConfFile | None, key: str, default: float) -> float:
    text = conf.value(key) if conf else None
    return float(text) if text and re.fullmatch(r"0*[1-9][0-9]{0,8}(\.[0-9]*)?", text) else default
