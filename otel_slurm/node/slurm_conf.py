"""The little that a node agent needs from the node's own copy of slurm.conf and gres.conf."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from otel_slurm.slurm.conf_file import ConfFile, Line
from otel_slurm.slurm.formats.hostlist import expand_hosts, iter_hosts

_GPU_TYPE = re.compile(r"(?:^|,)gpu:([^:,]+):")
_GPU_COUNT = re.compile(r"(?:^|,)gpu(?::[^:,]+)*:([0-9]+)(?=,|$)")
_SHARING = re.compile(r"(?:^|,)(?:shard|mps):")
_NVIDIA_FILE = re.compile(r"(?:^|/)nvidia([0-9]+)$")


class ConfiguredGpu(NamedTuple):
    minor: int | None  # None for a device that is not NVIDIA's
    type: str | None


@dataclass
class GpuConf:
    """What the two files say of one node's GPUs."""

    autodetect: str = "off"
    devices: list[ConfiguredGpu] = field(default_factory=list)  # those with a File, in Slurm's order
    types: list[str] = field(default_factory=list)
    count: int = 0  # in the node's Gres
    whole_gpus_only: bool = False  # its Gres is known, and has neither shards nor MPS


def read_gpu_conf(slurm_conf: Path | None, node: str) -> GpuConf:
    """Raises ValueError for a host list that cannot be expanded."""
    if slurm_conf is None:
        return GpuConf()
    main = ConfFile(slurm_conf)
    gres_conf = ConfFile(slurm_conf.with_name("gres.conf"), (main.value("clustername") or "").lower())
    gres = _gres(main, node)
    conf = GpuConf(types=_GPU_TYPE.findall(gres), count=sum(map(int, _GPU_COUNT.findall(gres))))
    conf.whole_gpus_only = bool(gres) and not _SHARING.search(gres)
    own_autodetect = None
    for line in gres_conf.lines:
        if "nodename" in line and node not in iter_hosts(line["nodename"]):
            continue
        if "autodetect" in line and "nodename" in line:
            own_autodetect = line["autodetect"].lower()
        elif "autodetect" in line:
            conf.autodetect = line["autodetect"].lower()
        if line.get("name", "").lower() == "gpu":
            conf.devices += _devices(line)
            if "type" in line and line["type"] not in conf.types:
                conf.types.append(line["type"])
    conf.autodetect = own_autodetect or conf.autodetect
    # Slurm takes the types in the order of the node's Gres in slurm.conf, and the lines of each in their own.
    conf.devices.sort(key=lambda device: conf.types.index(device.type) if device.type else len(conf.types))
    return conf


def _gres(slurm_conf: ConfFile, node: str) -> str:
    default = ""
    for line in slurm_conf.lines:
        if line.get("nodename", "").upper() == "DEFAULT":
            default = line.get("gres", default)
        elif (gres := line.get("gres", default)) and node in iter_hosts(line.get("nodename", "")):
            return gres
    return ""


def _devices(line: Line) -> list[ConfiguredGpu]:
    """A MIG instance is one device of several files, of which one is its GPU's."""
    if "multiplefiles" in line:
        devices = [expand_hosts(line["multiplefiles"])]
    else:
        devices = [[file] for file in expand_hosts(line.get("file", ""))]
    return [ConfiguredGpu(_minor(files), line.get("type")) for files in devices]


def _minor(files: list[str]) -> int | None:
    matches = filter(None, map(_NVIDIA_FILE.search, files))
    return next((int(match[1]) for match in matches), None)
