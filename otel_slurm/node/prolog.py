"""The prolog and the epilog: their text, installing them, and finding them in slurm.conf."""

import glob
import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Literal

from otel_slurm.node.slurm_conf import NodeConf

Script = Literal["prolog", "epilog"]
SCRIPTS: tuple[Script, ...] = ("prolog", "epilog")

_NAME = "otel-slurm"


def script_text(script: Script, notes_dir: str, is_private: bool = False) -> str:
    """The text of the prolog or the epilog.

    With `is_private`, only root and the folder's group can read the notes.
    """
    text = (files("otel_slurm.node") / "scripts" / f"{script}.sh").read_text()
    return text.replace("@UMASK@", "027" if is_private else "022").replace(
        "@NOTES_DIR@", shlex.quote(notes_dir)
    )


def script_path(folder: Path, script: Script) -> Path:
    return folder / f"{script}.d" / _NAME


def install(path: Path, text: str) -> None:
    """Writes a script in one step, since slurmd may run it at any moment.

    The draft's name begins with a dot, so that a pattern such as * in slurm.conf skips it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def installed(conf: NodeConf, script: Script) -> dict[Path, str]:
    """The text of each configured script that is ours, or that calls ours."""
    found = {}
    for pattern in conf.scripts(script):
        # Path.glob takes no absolute pattern.
        for path in map(Path, sorted(glob.glob(pattern))):  # noqa: PTH207
            try:
                if _NAME in (text := path.read_text(errors="replace")):
                    found[path] = text
            except OSError:
                continue
    return found
