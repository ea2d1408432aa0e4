"""Which GPUs slurmd is told to use: the lines of gres.conf, cut to what the node's Gres names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_slurm.node.mig_files import MigFiles
from otel_slurm.slurm.conf_file import ConfFile, Line
from otel_slurm.slurm.formats.hostlist import expand_hosts, iter_hosts

_MOST_GPUS = 4096
_DETECTORS = ("full", "nvml", "rsmi", "oneapi", "nrt", "nvidia")  # Slurm takes the first that a value holds
_SOCKETS = re.compile(r"\([^)]*\)")
_SHARING = re.compile(r"(?:^|,)(?:shard|mps)\b")
_NVIDIA_FILE = re.compile(r"/nvidia(?:-cap)?[0-9]+$")


class ConfiguredGpu(NamedTuple):
    files: tuple[str, ...]  # none if only the node's Gres names it
    type: str | None
    place: int | None = None  # the position of -1 in its Links, by which AutoDetect sorts
    spelling: str = ""  # of its files; AutoDetect compares and sorts that text, brackets and all


@dataclass
class GpuConf:
    """What the node's own files, and its slurmd, say of its GPUs."""

    node: str = ""
    autodetect: str = "off"
    devices: list[ConfiguredGpu] = field(default_factory=list)  # in Slurm's order, unless it detects them
    types: list[str] = field(default_factory=list)
    count: int = 0  # in the node's Gres
    knows_gres: bool = False
    is_whole: bool = False  # all of gres.conf could be read
    has_shares: bool = False  # the node's Gres has shards or MPS
    mig_files: MigFiles = field(default_factory=MigFiles)
    plugins: frozenset[str] | None = None  # slurmd's, which tell its release and build. None without a slurmd
    in_container: bool = False  # slurmd may see fewer devices than the agent does
    visible_minors: frozenset[int] | None = None  # in that container, if known
    others: "dict[str, GpuConf]" = field(default_factory=dict)  # of the host's other slurmd, by name

    @property
    def whole_gpus_only(self) -> bool:
        return self.knows_gres and not self.has_shares

    @property
    def has_nvidia(self) -> bool:
        return any(_NVIDIA_FILE.search(file) for device in self.devices for file in device.files)


def parse_gpu_conf(gres_conf: ConfFile, node: str, gres: str | None) -> GpuConf:
    """Reads the node's GPUs from gres.conf.

    `gres` is the node's Gres, or None if unknown. Raises ValueError for a list that cannot be expanded.
    """
    lines = [line for line in gres_conf.lines if _owner(line) is None]
    # Slurm takes the lines that start with NodeName after all the others.
    lines += [line for line in gres_conf.lines if node in iter_hosts(_owner(line) or "")]
    listed = [gpu for line in lines if line.get("name", "").lower() == "gpu" for gpu in _gpus_of(line)]
    wanted = _counts_by_type(gres or "")
    return GpuConf(
        node=node,
        autodetect=_detector(lines),
        devices=listed if gres is None else list(_cut_to(wanted, listed)),
        types=list(dict.fromkeys(filter(None, (*wanted, *(gpu.type for gpu in listed))))),
        count=sum(wanted.values()),
        knows_gres=gres is not None,
        is_whole=gres_conf.is_whole,
        has_shares=bool(_SHARING.search(gres or "")),
    )


def _owner(line: Line) -> str | None:
    """The nodes that a line is for. A NodeName after its Name does not limit it."""
    first = next((key for key in line if key in ("name", "nodename")), None)
    return line["nodename"] if first == "nodename" else None


def _detector(lines: Sequence[Line]) -> str:
    """The node's own AutoDetect, which comes last, or else the file's. Slurm ignores one after a Name."""
    values = [
        line["autodetect"].lower()
        for line in lines
        if "autodetect" in line and (_owner(line) or next(iter(line)) == "autodetect")
    ]
    return next((name for name in _DETECTORS if values and name in values[-1]), "off")


def _gpus_of(line: Line) -> list[ConfiguredGpu]:
    links = line.get("links", line.get("link", "")).split(",")
    kind, place = line.get("type"), links.index("-1") if links.count("-1") == 1 else None
    if text := line.get("multiplefiles"):
        return [ConfiguredGpu(tuple(expand_hosts(text, _MOST_GPUS)), kind, place, text)]
    if text := line.get("file", line.get("files")):
        files = expand_hosts(text, _MOST_GPUS)
        return [ConfiguredGpu((file,), kind, place, file if len(files) > 1 else text) for file in files]
    return [ConfiguredGpu((), kind, place)] * _count(line.get("count", "1"))


def _counts_by_type(gres: str) -> dict[str | None, int]:
    """Counts the GPUs of each type in a Gres such as gpu:a100:2(S:0),shard:8.

    Where some GPUs have a type, Slurm uses none of those without one.
    """
    counts: dict[str | None, int] = {}
    for item in _SOCKETS.sub("", gres).split(","):
        name, *words = item.split(":")
        if name == "gpu":
            count = _count(words.pop()) if words and words[-1].isdecimal() else 1
            kind = next((word for word in words if word.lower() != "no_consume"), None)
            counts[kind] = counts.get(kind, 0) + count
    return {kind: count for kind, count in counts.items() if kind} or counts


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MOST_GPUS:
        raise ValueError(f"{text[:40]!r} is not a number of GPUs")
    return int(text)


def _cut_to(wanted: Mapping[str | None, int], listed: Sequence[ConfiguredGpu]) -> Iterator[ConfiguredGpu]:
    """Takes as many GPUs of each type as the Gres names, the first lines first.

    A Gres without types takes any line, and drops its type.
    """
    for kind, count in wanted.items():
        if kind is None:
            found = [gpu._replace(type=None) for gpu in listed]
        else:
            found = [gpu for gpu in listed if (gpu.type or "").lower() == kind.lower()]
        yield from found[:count]
        yield from [ConfiguredGpu((), kind)] * (count - len(found))
