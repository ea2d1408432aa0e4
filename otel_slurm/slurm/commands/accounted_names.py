"""Asks sacct what a job goes by. A name may hold any character, so it is no column of the runs."""

import re
import secrets

from otel_slurm.model.job_records import Identity, JobId
from otel_slurm.slurm.commands.accounting import by_id
from otel_slurm.slurm.transport import Reply

_DELIMITER_FLAG = "--delimiter="
_SHOWN_ID = re.compile(r"(\d+)(?:_\[?([^\]]*)\]?|(\+)\d+)?")


def command(job: JobId) -> tuple[str, ...]:
    selection = ("--allusers", "--local", "--allocations", *by_id([str(job)]))
    layout = ("--noheader", "--parsable", "--format=JobIDRaw,JobID,JobName")
    return ("sacct", *selection, *layout, f"{_DELIMITER_FLAG}<{secrets.token_hex(8)}>")


def parse(reply: Reply) -> dict[int, Identity]:
    """By job id. Every cell ends in the delimiter, the last of a row too."""
    cells = reply.text.split(reply.request[-1].removeprefix(_DELIMITER_FLAG))
    identities = {}
    for raw_id, shown_id, name in zip(cells[::3], cells[1::3], cells[2::3], strict=False):
        if not (match := _SHOWN_ID.fullmatch(shown_id)):
            raise ValueError(f"{shown_id[:40]!r} is not a job id")
        job_id, first, tasks = int(raw_id), int(match[1]), match[2] or ""
        identities[job_id] = Identity(
            job_id, first if tasks else None, tasks, first if match[3] else None, name
        )
    return identities
