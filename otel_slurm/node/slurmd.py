"""What the running slurmd shows to any user: its options, its plugins and, in a container, its devices."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from otel_slurm.node.files import read_bytes, subfolders

_IS_ROOT = re.compile(rb"^Uid:\s+0\s", re.MULTILINE)
_HAS_OWN_PIDS = re.compile(rb"^NSpid:\t[0-9]+\t[0-9]+", re.MULTILINE)
_GRES = re.compile(r"(?:^|\s)gres=(\S+)", re.IGNORECASE)
_PLUGIN_FOLDERS = ("lib*/slurm", "lib*/slurm-wlm", "lib/*/slurm-wlm")


class Slurmd(NamedTuple):
    name: str | None = None  # from -N
    gres: str | None = None  # of a dynamic node, from --conf
    plugins: frozenset[str] = frozenset()  # empty if they cannot be found
    in_container: bool = False
    gpu_minors: frozenset[int] | None = None  # of the devices in its container, if they can be seen


def find_slurmds(proc_root: str) -> list[Slurmd]:
    """Finds the running slurmd processes. Only root's count, since any user can give a process that name."""
    found = []
    for process in subfolders(proc_root):
        try:
            if process.name.isdecimal() and read_bytes(f"{process.path}/comm") == b"slurmd\n":
                status = read_bytes(f"{process.path}/status") or b""
                if _IS_ROOT.search(status) and (command := read_bytes(f"{process.path}/cmdline")):
                    found.append(_slurmd(process.path, os.fsdecode(command).split("\0"), status))
        except (PermissionError, argparse.ArgumentError):
            continue
    return found


def slurmd_of(node: str, slurmds: Sequence[Slurmd]) -> Slurmd | None:
    """Finds the node's slurmd. If several could be it, as in pods, only `in_container` is known."""
    own = {each for each in slurmds if each.name == node} or {each for each in slurmds if not each.name}
    if len(own) > 1:
        return Slurmd(in_container=any(each.in_container for each in own))
    return next(iter(own), None)


def _slurmd(process: str, command: list[str], status: bytes) -> Slurmd:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-N", dest="name")
    parser.add_argument("--conf", default="")
    for flag in "DZsvcbM":  # so that -DN is understood
        parser.add_argument(f"-{flag}", action="store_true")
    options, _ = parser.parse_known_args(command[1:])
    gres = _GRES.search(options.conf)
    slurmd = Slurmd(options.name, gres[1] if gres else None)
    if _HAS_OWN_PIDS.search(status):
        return slurmd._replace(in_container=True, gpu_minors=_gpu_minors(f"{process}/root/dev"))
    return slurmd._replace(plugins=_plugins(Path(command[0])))


def _plugins(program: Path) -> frozenset[str]:
    if not program.is_absolute():
        return frozenset()
    prefix = program.parent.parent
    return frozenset(file.stem for folder in _PLUGIN_FOLDERS for file in prefix.glob(f"{folder}/*.so"))


def _gpu_minors(dev: str) -> frozenset[int] | None:
    try:
        numbers = [file.name.removeprefix("nvidia") for file in Path(dev).iterdir()]
    except OSError:  # this takes CAP_SYS_PTRACE
        return None
    return frozenset(int(number) for number in numbers if number.isdecimal())
