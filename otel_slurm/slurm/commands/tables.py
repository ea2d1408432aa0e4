"""The delimited tables, with a header, that sshare, sacct and sstat print."""

import re
import secrets
from collections.abc import Callable, Iterator
from typing import TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.rows import split_lines
from otel_slurm.slurm.transport import Output
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")

_DELIMITER = re.compile(r"\|(?:[0-9a-f]{8}\|)?")
_FLAG = "--delimiter="


def unguessable_delimiter() -> str:
    """The flag for a delimiter that nobody can have typed.

    For a table with users' text, such as an account's name, which may hold a bar or a line break.
    """
    return f"{_FLAG}|{secrets.token_hex(4)}|"


def delimiter_of(header: str) -> str:
    return found[0] if (found := _DELIMITER.search(header)) else "|"


def table_rows(output: Output) -> Iterator[list[str]]:
    """The header, which shows the delimiter, and then each row."""
    lines = split_lines(output)
    header = next(lines, "")
    delimiter = delimiter_of(header)
    yield (columns := header.split(delimiter))
    for line in filter(None, lines):
        cells = line.split(delimiter)
        while delimiter != "|" and len(cells) < len(columns) and (rest := next(lines, None)) is not None:
            continued, *later = rest.split(delimiter)
            cells[-1:] = [f"{cells[-1]}\n{continued}", *later]
        yield cells


def parse_table(
    output: Output,
    first_column: str,
    parse: Callable[[dict[str, str]], Value | None],
    all_may_be_bad: bool = False,
) -> Parsed[list[Value]]:
    rows = table_rows(output)
    columns = next(rows)
    if first_column != columns[0]:
        raise SourceError(f"the output of {output.request[0]} has no header")
    return parse_rows(rows, lambda cells: parse(dict(zip(columns, cells, strict=True))), all_may_be_bad)
