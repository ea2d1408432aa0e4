"""scontrol's one-line records of unquoted Key=value pairs."""

import contextlib
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Generic, TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.support.errors import SourceError
from otel_slurm.support.units import MIB

Value = TypeVar("Value")

NOTHING_THERE = re.compile(rb"No \w+ (in the system|configured)\b.*(?:\n\s*)?")
_LONGEST_HELD_BACK = MIB  # it is joined again with each piece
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
    body: bytes, starts_record: Callable[[str], object], parse: Callable[[str], Value], read_before: int = 0
) -> Parsed[list[Value]]:
    if NOTHING_THERE.fullmatch(body):
        return Parsed([])
    if not body or body.isspace():
        raise SourceError("scontrol printed nothing")
    return parse_rows(record_lines(body, starts_record), parse, read_before=read_before)


class RecordList(Generic[Value]):
    """One long reply, read while it arrives. From the first unusual line on, it is left to `finish`."""

    def __init__(self, starts_record: Callable[[str], object], parse: Callable[[str], Value]) -> None:
        self._starts_record = starts_record
        self._parse = parse
        self._values: list[Value] = []
        self._held_back = b""
        self._has_stopped = False

    def sift(self, piece: bytes) -> bytes:
        """Lets through what it has not read. That always includes the last record."""
        if self._has_stopped:
            return piece
        lines = (self._held_back + piece).split(b"\n")
        pairs = pairwise(line.decode(errors="replace") for line in lines[:-1])  # the last is not yet whole
        before = len(self._values)
        are_all_read = all(self._read(line, following) for line, following in pairs)
        rest = b"\n".join(lines[len(self._values) - before :])
        self._has_stopped = not (piece and are_all_read) or len(rest) > _LONGEST_HELD_BACK
        self._held_back = b"" if self._has_stopped else rest
        return rest if self._has_stopped else b""

    def finish(self, rest: bytes) -> Parsed[list[Value]]:
        parsed = parse_records(rest, self._starts_record, self._parse, read_before=len(self._values))
        return Parsed(self._values + parsed.value, parsed.shortfalls)

    def _read(self, line: str, following: str) -> bool:
        if self._starts_record(line) and self._starts_record(following):
            with contextlib.suppress(ValueError, LookupError):
                self._values.append(self._parse(line))
                return True
        return False
