"""How the cost grows: a recording replayed as it is, with ten times the jobs, and with one huge array."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row
from otel_slurm.slurm.commands.squeue import Layout
from otel_slurm.slurm.recording.file import Recording
from tests.support.agent import RunningAgent


def print_growth(recorded: Path, folder: Path) -> None:
    print_heading("Replayed", "Pending jobs", "CPU s, start and first reading", "Peak MiB")
    for name, recording in _variants(Recording.load(recorded)):
        path = folder / f"{len(name)}.zip"
        recording.save(path)
        with RunningAgent(folder, "--replay", path, "--interval", 3600, "--timeout", 300) as agent:
            pending = agent.page(seconds=300).total("slurm_job_count", state="pending")
            pid = agent.process.pid
            print_row([name, int(pending), cpu_seconds(pid), round(memory_mib(pid, "VmHWM"))])


def _variants(recording: Recording) -> Iterator[tuple[str, Recording]]:
    reply = recording.replies["jobs"]
    layout = Layout.of(reply)
    account = list(layout.fields).index("Account")

    def with_jobs(body: bytes) -> Recording:
        return replace(recording, replies=recording.replies | {"jobs": replace(reply, body=body)})

    def copies() -> Iterator[bytes]:
        """Under new ids and accounts, so that no copy is cheaper for being like another."""
        for copy in range(10):
            for row in layout.rows(reply.body):
                cells = row.split(layout.separator)
                cells[0] = b"%d" % (int(cells[0]) + copy * 10**7)
                cells[account] += b"-%d" % copy
                yield layout.separator.join(cells) + layout.row_end

    yield "As recorded", recording
    yield "Ten times the jobs and accounts", with_jobs(b"".join(copies()))
    yield "One array grown to 4,000,000 tasks", with_jobs(reply.body.replace(b"0-999%10", b"0-3999999%10"))
