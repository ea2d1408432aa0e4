"""What /proc says of a process. Each answer is None once the process has ended."""

import pwd
import re
import time

from otel_slurm.node.files import read_bytes

_STEPD_TITLE = re.compile(rb"slurmstepd: \[([0-9]+)\.")
_REAL_UID = re.compile(rb"^Uid:\s+([0-9]+)", re.MULTILINE)
_EFFECTIVE_CAPABILITIES = re.compile(rb"^CapEff:\s+([0-9a-f]+)", re.MULTILINE)
_NEEDED_CAPABILITIES = {"CAP_SYS_PTRACE": 19, "CAP_DAC_READ_SEARCH": 2}  # each with its bit
_SECONDS_BETWEEN_LOOKUPS = 10

_names: dict[int, str] = {}
_lookups_due: dict[int, float] = {}


class ProcFs:
    def __init__(self, root: str) -> None:
        self.root = root

    def job_of_slurmstepd(self, pid: int) -> str | None:
        match = _STEPD_TITLE.match(read_bytes(f"{self.root}/{pid}/cmdline") or b"")
        return match[1].decode() if match else None

    def uid(self, pid: int) -> int | None:
        match = _REAL_UID.search(read_bytes(f"{self.root}/{pid}/status") or b"")
        return int(match[1]) if match else None

    def environment(self, pid: int) -> bytes | None:
        """The process's environment.

        Raises PermissionError for another user's, without CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.
        """
        return read_bytes(f"{self.root}/{pid}/environ")

    def cgroups(self, pid: int) -> str:
        """The process's cgroups, with a line for each hierarchy that ends in a slash."""
        return (read_bytes(f"{self.root}/{pid}/cgroup") or b"").decode(errors="replace").replace("\n", "/\n")


def missing_capabilities() -> list[str]:
    """The capabilities that this process lacks to read another user's environment."""
    match = _EFFECTIVE_CAPABILITIES.search(read_bytes("/proc/self/status") or b"")
    held = int(match[1], 16) if match else 0
    return [name for name, bit in _NEEDED_CAPABILITIES.items() if not held >> bit & 1]


def user_name(uid: int) -> str:
    """The user's name, or else the uid as text. A lookup that found no name is tried again later."""
    if uid not in _names and time.monotonic() >= _lookups_due.get(uid, 0):
        try:
            _names[uid] = pwd.getpwuid(uid).pw_name
        except (KeyError, OverflowError):
            _lookups_due[uid] = time.monotonic() + _SECONDS_BETWEEN_LOOKUPS
    return _names.get(uid) or str(uid)
