"""The delimited tables, with a header, that sshare, sacct and sstat print."""

import io
import re
import secrets
from collections.abc import Callable, Iterator
from typing import TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")

_DELIMITER = re.compile(r"\|(?:[0-9a-f]{8}\|)?|\x00")
_FLAG = "--delimiter="


def unguessable_delimiter() -> str:
    """For a table with users' text, such as an account's name, which may hold a bar or a line break."""
    return f"{_FLAG}|{secrets.token_hex(4)}|"


def shorten_delimiters(request: tuple[str, ...]) -> Callable[[bytes], bytes]:
    """The long delimiters are half of a reply, so each becomes a NUL, which no text of Slurm's can hold."""
    [delimiter] = (word.removeprefix(_FLAG).encode() for word in request if word.startswith(_FLAG))
    held = b""  # the end of a piece may be the start of a delimiter

    def sift(piece: bytes) -> bytes:
        nonlocal held
        text = (held + piece).replace(delimiter, b"\0")
        cut = max(text.rfind(b"\n") + 1, len(text) - len(delimiter)) if piece else len(text)
        held = text[cut:]
        return text[:cut]

    return sift


def table_rows(reply: Reply) -> Iterator[list[str]]:
    """The header, which shows the delimiter, and then each row."""
    lines = (line.decode(errors="replace").removesuffix("\n") for line in io.BytesIO(reply.body))
    header = next(lines, "")
    delimiter = found[0] if (found := _DELIMITER.search(header)) else "|"
    yield (columns := header.split(delimiter))
    for line in filter(None, lines):
        cells = line.split(delimiter)
        while delimiter != "|" and len(cells) < len(columns) and (rest := next(lines, None)) is not None:
            continued, *later = rest.split(delimiter)
            cells[-1:] = [f"{cells[-1]}\n{continued}", *later]
        yield cells


def parse_table(
    reply: Reply,
    first_column: str,
    parse: Callable[[dict[str, str]], Value | None],
    all_may_be_bad: bool = False,
) -> Parsed[list[Value]]:
    rows = table_rows(reply)
    columns = next(rows)
    if first_column != columns[0]:
        raise SourceError(f"the output of {reply.request[0]} has no header")
    return parse_rows(rows, lambda cells: parse(dict(zip(columns, cells, strict=True))), all_may_be_bad)
