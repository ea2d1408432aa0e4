"""Judges the prolog, the epilog and PrologFlags, and what the agent then needs to be allowed."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config.node import NodeSettings
from otel_slurm.node.notes import NoteReader
from otel_slurm.node.processes import missing_capabilities
from otel_slurm.node.prolog import SCRIPTS, Script, installed, script_text
from otel_slurm.node.slurm_conf import NodeConf
from otel_slurm.slurm.conf_file import find_slurm_conf, read_private_data

_INSTALL = (
    "run `otel-slurm node scripts --install /etc/slurm`, and add the lines that it prints to slurm.conf"
)
_AS_THE_UNIT = "run it as examples/systemd/otel-slurm-node.service does, or as root"
_TRIAL_JOB = {"SLURM_JOB_ID": "1", "SLURM_JOB_UID": "0", "SLURM_JOB_ACCOUNT": "trial", "SLURMD_NODENAME": "n"}
_WITHOUT = {
    "prolog": "only a job's own tasks tell its account and GPUs, and a user can forge them",
    "epilog": "the notes of ended jobs pile up, and an allocation without a step is not seen",
}
_TRIAL_SECONDS = 10


def check_prolog(settings: NodeSettings) -> Iterator[Finding]:
    slurm_conf = find_slurm_conf(settings.slurm_conf)
    conf = NodeConf(slurm_conf)
    notes_dir = Path(settings.notes_dir).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        for script in SCRIPTS:
            yield from _script(conf, script, notes_dir, Path(scratch, "notes"))
    has_prolog = bool(installed(conf, "prolog"))
    if conf.contains_jobs or (conf.runs_prolog_at_once and has_prolog):
        yield Finding("ok", "PrologFlags shows each job from the start of its allocation")
    else:
        text = "with these PrologFlags, a job is not seen until it runs a step on this node"
        yield Finding("warn", text, "set PrologFlags=Contain in slurm.conf, or Alloc with the prolog")
    are_notes_open = script_text("prolog", str(notes_dir)) in installed(conf, "prolog").values()
    if are_notes_open and "jobs" in (read_private_data(slurm_conf) or ()):
        text = "PrivateData hides jobs, but any user of this node can read the prolog's notes"
        yield Finding("warn", text, "install the scripts again, which closes the notes")
    yield _privileges(has_prolog)


def _script(conf: NodeConf, script: Script, notes_dir: Path, scratch: Path) -> Iterator[Finding]:
    found = installed(conf, script)
    if not found:
        yield Finding(
            "warn", f"slurm.conf has no {script.title()} of otel-slurm, so {_WITHOUT[script]}", _INSTALL
        )
    ours = {script_text(script, str(notes_dir), is_private) for is_private in (False, True)}
    for path, text in found.items():
        if not path.stat().st_mode & 0o100:
            yield Finding("FAIL", f"{path} is not executable, which drains the node", f"chmod 755 {path}")
        elif text in ours:
            yield _trial(path, script, scratch)
        elif "notes=${1:-" in text:
            yield Finding("warn", f"{path} is changed, of another release or for another notes_dir", _INSTALL)
        else:  # a site's own script may do anything, so it is never run
            yield Finding("note", f"{path} names otel-slurm, and is taken to call its {script}")


def _trial(path: Path, script: Script, scratch: Path) -> Finding:
    """Runs it for a made-up job, with a scratch folder for the notes."""
    start = time.monotonic()
    try:
        subprocess.run([path, scratch], env=_TRIAL_JOB, check=True, timeout=_TRIAL_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        return Finding(
            "FAIL", f"{path} cannot be run, which drains the node: {error}", "check its mode and mount"
        )
    milliseconds = 1000 * (time.monotonic() - start)
    accounts = [note.identity.account for note in NoteReader(str(scratch)).read()]
    if accounts != (["trial"] if script == "prolog" else []):
        return Finding(
            "FAIL", f"{path} did nothing for a trial job", "it needs mkdir and rm in /usr/bin or /bin"
        )
    return Finding("ok", f"the {script} {path} works, in {milliseconds:.0f} ms")


def _privileges(has_prolog: bool) -> Finding:
    """Asked of the kernel, so that it shows on a node without jobs too."""
    missing = " and ".join(missing_capabilities())
    if not missing:
        return Finding("ok", "this process may read the jobs' environments")
    if has_prolog:
        text = (
            f"without {missing}, a job's QOS is unknown before Slurm 26.05, and so is whether it has shards"
        )
        return Finding("note", text, _AS_THE_UNIT)
    return Finding(
        "warn", f"without {missing}, other users' jobs have no account, partition or QOS", _AS_THE_UNIT
    )
