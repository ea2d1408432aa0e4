"""Asks squeue for jobs in a form that no user's text can break, and splits the answer into rows."""

import secrets
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.rows import split_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.transport import Output, Reply

# What differs from job to job comes first. The rest of a row repeats, and is parsed once.
OWN_FIELDS = (
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "NodeList",
)
_SPEC_FIELDS = (
    "State",
    "Partition",
    "Account",
    "QOS",
    "UserID",
    "TimeLimit",
    "RestartCnt",
    "exit_code",
    "NumNodes",
    "MaxNodes",
    "ReqNodes",
    "NumTasks",
    "MinMemory",
    "mem-per-tres",
    "Sockets",
    "tres-alloc",
    "tres-per-job",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-task",
    "Licenses",
    "Feature",
    "Reservation",
    "Reason",
)
ELAPSED_FIELD = "TimeUsed"  # it alone changes all the time, so it comes last
FEDERATION_FIELDS = ("Cluster", "Origin", "SiblingsViable", "SiblingsActive")


class Layout(NamedTuple):
    fields: Sequence[str]
    separator: bytes
    row_end: bytes

    @classmethod
    def of(cls, output: Output) -> "Layout":
        """Taken from the command line, so that a recording with other fields stays readable."""
        return cls.of_command(output.request)

    @classmethod
    def of_command(cls, command: Sequence[str]) -> "Layout":
        columns = [column.partition(":0") for column in command[-1].split(",")]
        return cls([field for field, _, _ in columns], columns[0][2].encode(), f"{columns[-1][2]}\n".encode())

    def columns(self) -> str:
        """The value of squeue's -O that gives this layout."""
        ends = [self.separator] * (len(self.fields) - 1) + [self.row_end.removesuffix(b"\n")]
        return ",".join(f"{field}:0{end.decode()}" for field, end in zip(self.fields, ends, strict=True))

    def rows(self, output: Output) -> Iterator[bytes]:
        """Splits the output into rows. One that was cut off loses a cell, so that it is unreadable."""
        return split_rows(output, self.row_end, lambda row: row.rpartition(self.separator)[0])


def jobs_command(
    user_names: bool, federation: bool = True, version: str | None = None, separator: str | None = None
) -> tuple[str, ...]:
    # Each field costs squeue 10 ms for 100,000 jobs, and each name a look-up in the site's directory.
    more = [*(FEDERATION_FIELDS if federation else ()), *(["UserName"] if user_names else [])]
    if (version or "") >= "25.05":
        more.append("CronJob")
    if version:  # from 26.05 on, OverSubscribe=NO no longer means that the job takes whole nodes
        more.append("Exclusive" if version >= "26.05" else "OverSubscribe")
    return _command([*OWN_FIELDS, *_SPEC_FIELDS, *more, ELAPSED_FIELD], separator or new_separator())


def names_command() -> tuple[str, ...]:
    return _command(["JobID", "Name"], new_separator())


def _random_letters(count: int) -> str:
    return "".join(secrets.choice(string.ascii_letters) for _ in range(count))


def new_separator() -> str:
    return f"\x1f{_random_letters(2)}"


def _command(fields: Sequence[str], separator: str) -> tuple[str, ...]:
    # squeue escapes nothing, so the end of a row is new each time: text typed earlier cannot hold it.
    layout = Layout(fields, separator.encode(), f"\x1e{_random_letters(8)}\n".encode())
    return ("squeue", "--noheader", "--all", "--local", "--states=all", "--sort=i", "-O", layout.columns())


def parse_job_names(reply: Reply) -> Parsed[list[tuple[int, str]]]:
    layout = Layout.of(reply)

    def parse(row: bytes) -> tuple[int, str]:
        job, name = row.split(layout.separator, 1)
        return values.count(job), name.decode(errors="replace")

    return parse_rows(layout.rows(reply), parse)
