"""How the cost grows with jobs and accounts, by replaying a recording and variants of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row, wait_for_readings
from otel_slurm.slurm.commands.squeue import Layout
from otel_slurm.slurm.recording.file import Recording
from tests.support.agent import RunningAgent
from tests.support.page import Page

_COPIES = 10
_SMALL_FAMILIES = ("licenses", "reservations", "limits", "faults")


def print_growth(recorded: Path, folder: Path) -> None:
    print_heading(
        *("Replayed", "Jobs", "CPU s, start and first reading", "CPU s, a later reading", "Peak MiB"),
        *("Series", "Accounts with totals", "Totals agree", "Folded in small families"),
    )
    _measure("As recorded", recorded, folder)
    for name, recording in _variants(Recording.load(recorded)):
        recording.save(folder / "variant.zip")
        _measure(name, folder / "variant.zip", folder)
        (folder / "variant.zip").unlink()


def _measure(name: str, recording: Path, folder: Path) -> None:
    flags = ("--log-level", "debug", "--interval", 20, "--timeout", 600)
    with RunningAgent(folder, "--replay", recording, *flags) as agent:
        pid = agent.process.pid
        wait_for_readings(agent, 1)
        first = cpu_seconds(pid)
        wait_for_readings(agent, 2)
        later, peak = cpu_seconds(pid) - first, round(memory_mib(pid, "VmHWM"))
        page = agent.page()
    folded = page.by("slurm_agent_folded_count", "family")
    print_row(
        [
            *(name, int(page.total("slurm_cluster_job_count")), first, later, peak, len(page.samples)),
            len(page.by("slurm_queue_job_count", "queue").keys() - {"(other)"}),
            _totals_agree(page),
            int(sum(folded[family] for family in _SMALL_FAMILIES)),
        ]
    )


def _totals_agree(page: Page) -> str:
    """The cluster's, which are never folded, against the sums over the accounts and over their detail."""
    counts = ("slurm_cluster_job_count", "slurm_queue_job_count", "slurm_job_count")
    amounts = ("slurm_queue_resource_amount", "slurm_job_resource_amount")
    totals = []
    for state in ("pending", "running"):
        totals.append({page.total(name, state=state) for name in counts})
        for resource in ("cpu", "gpu"):
            totals.append({page.total(name, state=state, resource_type=resource) for name in amounts})
    return "yes" if all(len(found) == 1 for found in totals) else "NO"


def _variants(recording: Recording) -> Iterator[tuple[str, Recording]]:
    jobs = recording.replies["jobs"].body
    layout = Layout.of(recording.replies["jobs"])
    account = list(layout.fields).index("Account")

    def with_bodies(**bodies: bytes) -> Recording:
        changed = {name: replace(recording.replies[name], body=body) for name, body in bodies.items()}
        return replace(recording, replies=recording.replies | changed)

    def copied(row: bytes, copy: int) -> bytes:
        """Under a new id and account, so that no copy is cheaper for being like another."""
        cells = row.split(layout.separator)
        cells[0] = b"%d" % (int(cells[0]) + copy * 10**6)
        cells[account] += b"-%d" % copy
        return layout.separator.join(cells) + layout.row_end

    shares = _with_copied_accounts(recording.replies["shares"].body)
    spread = b"".join(
        copied(row, number % _COPIES) for number, row in enumerate(layout.rows(recording.replies["jobs"]))
    )
    yield "Ten times the accounts", with_bodies(jobs=spread, shares=shares)
    many = b"".join(
        copied(row, copy) for copy in range(_COPIES) for row in layout.rows(recording.replies["jobs"])
    )
    yield "Ten times the jobs and accounts", with_bodies(jobs=many, shares=shares)
    yield "One array grown to 4,000,000 tasks", with_bodies(jobs=jobs.replace(b"0-999%10", b"0-3999999%10"))


def _with_copied_accounts(sshare: bytes) -> bytes:
    """The accounts' rows, without those of their users."""
    header, root, *rows = sshare.splitlines(keepends=True)
    accounts = [row for row in rows if not row.split(b"|")[1]]
    copies = (row.replace(b"|", b"-%d|" % copy, 1) for row in accounts for copy in range(_COPIES))
    return b"".join([header, root, *copies])
