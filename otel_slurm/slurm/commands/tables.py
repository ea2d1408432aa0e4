"""The delimited tables, with a header, that sshare, sacct and sstat print."""

import io
from collections.abc import Callable
from typing import TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")


def parse_table(
    reply: Reply, first_column: str, parse: Callable[[dict[str, str]], Value | None]
) -> Parsed[list[Value]]:
    lines = (line.decode(errors="replace").removesuffix("\n") for line in io.BytesIO(reply.body))
    columns = next(lines, "").split("|")
    if first_column != columns[0]:
        raise SourceError(f"the output of {reply.request[0]} has no header")
    return parse_rows(
        filter(None, lines), lambda line: parse(dict(zip(columns, line.split("|"), strict=True)))
    )
