"""Asks sacct for the text of a job's records, which may hold any character and so is no column of the runs.

This query also finds the records that have no end.
"""

import re
import secrets

from otel_slurm.model.job_records import Identity, JobId, PastRun
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import Run
from otel_slurm.slurm.commands.accounting import by_id
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_options import memory_unit_in, output_path
from otel_slurm.slurm.formats.runs import NO_NODES
from otel_slurm.slurm.transport import Reply

_COLUMNS = "JobIDRaw,JobID,JobName,State,User,Account,Partition,QOS,Submit,Start,NodeList,SubmitLine,WorkDir"
_SHOWN_ID = re.compile(r"(\d+)(?:_\[?([^\]]*)\]?|(\+)\d+)?")


def command(job: JobId, version: str | None) -> tuple[str, ...]:
    selection = ("--allusers", "--local", "--duplicates", "--allocations", *by_id([str(job)]))
    columns = _COLUMNS + (",StdOut" if (version or "") >= "24.05" else "")
    delimiter = f"--delimiter=<{secrets.token_hex(8)}>"
    return ("sacct", *selection, "--noheader", "--parsable", f"--format={columns}", delimiter)


def parse(reply: Reply) -> list[PastRun]:
    """Each with only an outline of its run. Every cell ends in the delimiter, the last of a row too."""
    columns, delimiter = (word.partition("=")[2] for word in reply.request[-2:])
    names, cells = columns.split(","), reply.text.split(delimiter)[:-1]
    rows = (cells[first : first + len(names)] for first in range(0, len(cells), len(names)))
    return [_outline(dict(zip(names, row, strict=True))) for row in rows]


def _outline(row: dict[str, str]) -> PastRun:
    if not (match := _SHOWN_ID.fullmatch(row["JobID"])):
        raise ValueError(f"{row['JobID'][:40]!r} is not a job id")
    job_id, first, tasks = int(row["JobIDRaw"]), int(match[1]), match[2] or ""
    identity = Identity(job_id, first if tasks else None, tasks, first if match[3] else None, row["JobName"])
    nodes = "" if row["NodeList"] == NO_NODES else row["NodeList"]
    run = Run(
        id=job_id,
        submit=values.timestamp(row["Submit"]) or 0,
        account=row["Account"] or NONE,
        partition=row["Partition"] or NONE,
        qos=row["QOS"] or NONE,
        user=row["User"] or NONE,
        state=row["State"].partition(" ")[0].lower(),
        nodes=nodes,
        start=values.timestamp(row["Start"]) if nodes else None,
    )
    output = output_path(row.get("StdOut", ""), row["WorkDir"], identity, run.user)
    return PastRun(identity, run, output, memory_unit_in(row["SubmitLine"]))
