"""Stand-ins for Slurm's commands, for faults and sizes that a real cluster cannot be made to show."""

import shlex
import sys
from pathlib import Path

from otel_slurm.slurm.commands.squeue import Layout
from otel_slurm.slurm.recording.file import Recording

# The first demo, whose jobs have no end times to go stale.
DEMO_RECORDING = Recording.load(str(Path(__file__).parents[1] / "recordings/demos/first.zip"))
_COMMANDS = {
    "squeue": "jobs",
    "sdiag": "diag",
    "sshare": "shares",
    "sacct": "accounting",
    "sacctmgr": "outages",
}
_SCONTROL = {
    "node": "nodes",
    "partition": "partitions",
    "reservation": "reservations",
    "licenses": "licenses",
    "config": "config",
    "ping": "ping",
    "users=root": "limits",
    "flags=assoc,qos": "limits",
}
# A recorded sdiag would set the agent's clock back at each reading.
_TELL_THE_TIME = 'sed "s/^sdiag output at .*/sdiag output at now ($(date +%s))/"'
# Prints the fields that were asked for, with the delimiters that were asked for.
_SQUEUE = """
import sys
columns = [column.partition(":0") for column in sys.argv[-1].split(",")]
header, *rows = ([*line.split("\\t"), "N/A"] for line in open(sys.argv[1]).read().splitlines())
picks = [(header.index(field) if field in header else -1, end) for field, _, end in columns]
sys.stdout.write("".join("".join([row[i] + end for i, end in picks]) + "\\n" for row in rows))
"""


def demo_jobs():
    """Each row of the demo's squeue, by field."""
    reply = DEMO_RECORDING.replies["jobs"]
    layout = Layout.of(reply)
    rows = (row.decode().split(layout.separator.decode()) for row in layout.rows(reply))
    return [dict(zip(layout.fields, row, strict=True)) for row in rows]


class StandIn:
    """A folder of commands that answer as the demo cluster did, until told otherwise."""

    def __init__(self, folder):
        self.folder = Path(folder) / "slurm-commands"
        self.folder.mkdir()
        self.env = {"PATH": f"{self.folder}:/bin:/usr/bin", "SLURM_CONF": self.folder / "slurm.conf"}
        self._write("slurm.conf", "ClusterName=Named\n")
        for name in (*_SCONTROL.values(), "diag", "shares"):
            self.answer(name, DEMO_RECORDING.replies[name].text)
        self.set_jobs(demo_jobs())
        cases = "".join(
            f"*' {word}') exec sh {self.folder}/{name}.sh;;\n" for word, name in _SCONTROL.items()
        )
        self._write("scontrol", f'#!/bin/sh\ncase " $*" in\n{cases}esac\nexit 1\n')
        for name in ("accounting", "outages"):
            self.behave(name, "echo 'Slurm accounting storage is disabled' >&2; exit 1")
        for command, name in _COMMANDS.items():
            self._write(command, f'#!/bin/sh\nexec sh {self.folder}/{name}.sh "$@"\n')

    def answer(self, source, text):
        self._write(f"{source}.txt", text)
        program = _TELL_THE_TIME if source == "diag" else "cat"
        self.behave(source, f"exec {program} {self.folder}/{source}.txt")

    def set_jobs(self, jobs):
        fields = list(demo_jobs()[0])
        self._write(
            "jobs.txt",
            "".join("\t".join(row) + "\n" for row in [fields, *(map(j.get, fields) for j in jobs)]),
        )
        self.behave(
            "jobs", f'exec {sys.executable} -SE -c {shlex.quote(_SQUEUE)} {self.folder}/jobs.txt "$@"'
        )

    def behave(self, source, script):
        self._write(f"{source}.sh", script + "\n")

    def _write(self, name, text):
        new = self.folder / f"{name}.new"
        new.write_text(text)
        new.chmod(0o755)
        new.replace(self.folder / name)  # a command that runs meanwhile sees the old or the new
