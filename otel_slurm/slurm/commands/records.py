"""scontrol's one-line records of unquoted Key=value pairs."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")

NOTHING_THERE = re.compile(rb"No \w+ (in the system|configured)\b.*(?:\n\s*)?")
_LINE = re.compile(b".+")
# The only values that may hold a newline.
_RAW_TEXT = (" Comment=", " Extra=", " InstanceId=", " InstanceType=", " ReservationName=")
# Such a line is a record, however it starts. It is read or flagged, and never dropped as a comment.
_MANY_PAIRS = re.compile(r"(?:\w+=\S* +){5}")


def key_values(text: str) -> dict[str, str]:
    """The first value of each key, up to a space."""
    return {
        key: value for key, _, value in [word.partition("=") for word in reversed(text.split(" ")) if word]
    }


def record_lines(body: bytes, starts_record: Callable[[str], object]) -> Iterator[str]:
    """One line a record. The further lines of a comment are dropped."""
    last = ""
    in_raw_text = None  # worked out once for a record, and only if a stray line follows it
    for match in _LINE.finditer(body):  # decoded one by one, or a long reply would be in memory twice
        if not starts_record(line := match[0].decode(errors="replace")):
            if in_raw_text is None:
                in_raw_text = any(key in last for key in _RAW_TEXT)
            if (in_raw_text and not _MANY_PAIRS.match(line)) or line.isspace():
                continue
        yield line
        last, in_raw_text = line, None


def parse_records(
    body: bytes, starts_record: Callable[[str], object], parse: Callable[[str], Value]
) -> Parsed[list[Value]]:
    if NOTHING_THERE.fullmatch(body):
        return Parsed([])
    if not body or body.isspace():
        raise SourceError("scontrol printed nothing")
    return parse_rows(record_lines(body, starts_record), parse)
