"""scontrol's one-line records of unquoted Key=value pairs."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.rows import split_lines
from otel_slurm.slurm.transport import Output
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")

NOTHING_THERE = re.compile(rb"No \w+ (in the system|configured)\b.*(?:\n\s*)?")
# The only values that may hold a newline.
_RAW_TEXT = (" Comment=", " Extra=", " InstanceId=", " InstanceType=", " ReservationName=")
# Such a line is a record, however it starts. It is read or flagged, and never dropped as a comment.
_MANY_PAIRS = re.compile(r"(?:\w+=\S* +){5}")


def key_values(text: str) -> dict[str, str]:
    """The first value of each key, up to a space."""
    return {
        key: value for key, _, value in [word.partition("=") for word in reversed(text.split(" ")) if word]
    }


def record_lines(output: Output, starts_record: Callable[[str], object]) -> Iterator[str]:
    """One line a record. The further lines of a comment are dropped."""
    last = ""
    in_raw_text = None  # worked out once for a record, and only if a stray line follows it
    for line in filter(None, split_lines(output)):
        if not starts_record(line):
            if in_raw_text is None:
                in_raw_text = has_raw_text(last)
            if (in_raw_text and not _MANY_PAIRS.match(line)) or line.isspace():
                continue
        yield line
        last, in_raw_text = line, None


def has_raw_text(line: str) -> bool:
    """Whether a record has a value that may go on in the next line."""
    return any(key in line for key in _RAW_TEXT)


def parse_records(
    output: Output, starts_record: Callable[[str], object], parse: Callable[[str], Value]
) -> Parsed[list[Value]]:
    lines = record_lines(output, starts_record)
    first = list(islice(lines, 2))
    if not first:
        raise SourceError("scontrol printed nothing")
    if NOTHING_THERE.fullmatch("\n".join(first).encode()):
        return Parsed([])
    return parse_rows(chain(first, lines), parse)
