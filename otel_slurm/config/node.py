"""The [node] table, which only `otel-slurm node` reads. docs/reference/settings.md explains it."""

from collections.abc import Sequence

from msgspec import Struct

from otel_slurm.config.limits import LONGEST_NAME, check_count, convert_fields
from otel_slurm.support.errors import ConfigError


class NodeSettings(Struct, frozen=True, kw_only=True):
    name: str | None = None
    disable: Sequence[str] = ()
    gpus: bool = True
    slurm_conf: str | None = None
    cgroup_root: str = "/sys/fs/cgroup"
    proc_root: str = "/proc"
    notes_dir: str = "/run/otel-slurm-jobs"

    def __post_init__(self) -> None:
        convert_fields(self)
        check_count("characters in a node's name", len(self.name or ""), LONGEST_NAME)
        if self.name is not None and not (self.name and self.name.isprintable()):
            raise ConfigError("a node's name must be one line of UTF-8 text")
        if not (self.notes_dir and self.notes_dir.isprintable()):
            raise ConfigError("notes_dir must be a folder's path; leave it out for the default")
        if not (self.cgroup_root and self.proc_root):
            raise ConfigError("cgroup_root and proc_root must not be empty; leave them out for the defaults")
