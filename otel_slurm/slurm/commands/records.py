"""scontrol's one-line records of unquoted Key=value pairs."""

import re
from collections.abc import Callable
from typing import TypeVar

from otel_slurm.errors import SourceError
from otel_slurm.slurm.source import Parsed, parse_rows

Value = TypeVar("Value")

NOTHING_THERE = re.compile(r"No \w+ (in the system|configured)\b.*(?:\n\s*)?")
# The only values that may hold a newline.
_RAW_TEXT = (" Comment=", " Extra=", " InstanceId=", " InstanceType=", " ReservationName=")


def key_values(text: str) -> dict[str, str]:
    """The first value of each key, up to a space."""
    return {
        key: value for key, _, value in [word.partition("=") for word in reversed(text.split(" ")) if word]
    }


def record_lines(text: str, starts_record: Callable[[str], object]) -> list[str]:
    """One line a record. The further lines of a comment are dropped."""
    lines: list[str] = []
    in_raw_text = None  # worked out once for a record, and only if a stray line follows it
    for line in text.split("\n"):
        if not starts_record(line):
            if in_raw_text is None:
                in_raw_text = bool(lines) and any(key in lines[-1] for key in _RAW_TEXT)
            if in_raw_text or not line.strip():
                continue
        lines.append(line)
        in_raw_text = None
    return lines


def parse_records(
    text: str, starts_record: Callable[[str], object], parse: Callable[[str], Value]
) -> Parsed[list[Value]]:
    if NOTHING_THERE.fullmatch(text):
        return Parsed([])
    if not text.strip():
        raise SourceError("scontrol printed nothing")
    return parse_rows(record_lines(text, starts_record), parse)
