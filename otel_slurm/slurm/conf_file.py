"""Reads this host's slurm.conf, and files of its format, without asking slurmctld."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_slurm.slurm.privacy import private_words

# The third is where a configless slurmd keeps its copy.
_USUAL_PLACES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/usr/local/etc/slurm.conf",
)
_DEEPEST_INCLUDE = 8
_COMMENT = re.compile(r"(?<!\\)#.*")
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)
_SETTING = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))')

Line = dict[str, str]  # with the keys in lower case


class ConfFile:
    """The lines of a file, with those of the files that it includes in their place."""

    def __init__(self, path: Path, cluster: str = "") -> None:
        """`cluster` stands for %c in the name of an included file, until a line gives ClusterName."""
        self.is_whole = True  # an included file may hold secrets that only root can read
        self._folder = path.parent  # Slurm starts every relative name here, however deep the Include
        self._cluster = cluster
        self.lines = list(self._read(path, depth=0))

    def value(self, key: str) -> str | None:
        """The setting's value. Where it is given twice, Slurm takes the last."""
        return next((line[key] for line in reversed(self.lines) if key in line), None)

    def _read(self, path: Path, depth: int) -> Iterator[Line]:
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError):
            self.is_whole = False
            return
        for text_line in _CONTINUATION.sub("", _COMMENT.sub("", text)).splitlines():
            if include := _INCLUDE.match(text_line):
                if depth < _DEEPEST_INCLUDE:
                    yield from self._read(self._folder / include[1].replace("%c", self._cluster), depth + 1)
                else:
                    self.is_whole = False
            elif settings := _SETTING.findall(text_line):
                line = {key.lower(): quoted or plain for key, quoted, plain in settings}
                self._cluster = line.get("clustername", self._cluster).lower()
                yield line


def conf_places(configured: str | None) -> Sequence[str]:
    """Where slurm.conf may be: the given file, else SLURM_CONF, else the usual places."""
    given = configured or os.environ.get("SLURM_CONF")
    return [given] if given else _USUAL_PLACES


def find_slurm_conf(configured: str | None) -> Path | None:
    return next(filter(_can_be_read, map(Path, conf_places(configured))), None)


def _can_be_read(path: Path) -> bool:
    """Tries it, since os.access ignores a process's capabilities."""
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except (OSError, ValueError):
        return False
    return True


def read_cluster_name(slurm_conf: Path | None) -> str | None:
    """ClusterName in lower case, as Slurm reports it."""
    name = ConfFile(slurm_conf).value("clustername") if slurm_conf else None
    return name.lower() if name else None


def read_private_data(slurm_conf: Path | None) -> frozenset[str] | None:
    """What PrivateData hides, or None if the setting may be in a file that cannot be read."""
    if slurm_conf is None:
        return None
    conf = ConfFile(slurm_conf)
    words = private_words(conf.value("privatedata") or "")
    return words if words or conf.is_whole else None


def read_partition_names(slurm_conf: Path | None) -> set[str]:
    """Every partition, or none if some may be in a file that cannot be read."""
    conf = ConfFile(slurm_conf) if slurm_conf else None
    if not (conf and conf.is_whole):
        return set()
    names = (line.get("partitionname", "DEFAULT") for line in conf.lines)
    return {name for name in names if name.upper() != "DEFAULT"}
