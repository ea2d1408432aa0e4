"""Asks squeue for jobs in a form that no user's text can break, and splits the answer into rows."""

import secrets
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.units import MIB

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
_FIRST_FEDERATED_ID = 2**26


class Layout(NamedTuple):
    fields: Sequence[str]
    separator: bytes
    row_end: bytes

    @classmethod
    def of(cls, reply: Reply) -> "Layout":
        """Taken from the command line, so that a recording with other fields stays readable."""
        return cls.of_command(reply.request)

    @classmethod
    def of_command(cls, command: Sequence[str]) -> "Layout":
        columns = [column.partition(":0") for column in command[-1].split(",")]
        return cls([field for field, _, _ in columns], columns[0][2].encode(), f"{columns[-1][2]}\n".encode())

    def rows(self, body: bytes) -> Iterator[bytes]:
        """Splits a megabyte at a time, which halves the peak memory. A cut last row comes out short."""
        start = 0
        while start < len(body):
            end = body.find(self.row_end, start + MIB)
            end = len(body) if end < 0 else end + len(self.row_end)
            *whole, rest = body[start:end].split(self.row_end)
            yield from whole
            if rest.strip():
                yield rest.rpartition(self.separator)[0]
            start = end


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


def has_federated_jobs(reply: Reply) -> bool:
    """Their ids carry the origin in the top bits, and the rows are sorted by id."""
    layout = Layout.of(reply)
    start = reply.body.rfind(layout.row_end, 0, -len(layout.row_end))
    last_id = reply.body[start + len(layout.row_end) if start >= 0 else 0 :].partition(layout.separator)[0]
    return last_id.isdigit() and len(last_id) <= 10 and int(last_id) >= _FIRST_FEDERATED_ID


def names_command() -> tuple[str, ...]:
    return _command(["JobID", "Name"], new_separator())


def _random_letters(count: int) -> str:
    return "".join(secrets.choice(string.ascii_letters) for _ in range(count))


def new_separator() -> str:
    return f"\x1f{_random_letters(2)}"


def _command(fields: Sequence[str], separator: str) -> tuple[str, ...]:
    # squeue escapes nothing, so the end of a row is new each time: text typed earlier cannot hold it.
    columns = [*(f"{field}:0{separator}" for field in fields[:-1]), f"{fields[-1]}:0\x1e{_random_letters(8)}"]
    return ("squeue", "--noheader", "--all", "--local", "--states=all", "--sort=i", "-O", ",".join(columns))


def parse_job_names(reply: Reply) -> Parsed[list[tuple[int, str]]]:
    layout = Layout.of(reply)

    def parse(row: bytes) -> tuple[int, str]:
        job, name = row.split(layout.separator, 1)
        return values.count(job), name.decode(errors="replace")

    return parse_rows(layout.rows(reply.body), parse)
