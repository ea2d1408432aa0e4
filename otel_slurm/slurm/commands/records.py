"""scontrol's one-line records of unquoted Key=value pairs."""

import io
import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.support.errors import SourceError
from otel_slurm.support.units import MIB

Value = TypeVar("Value")

NOTHING_THERE = re.compile(rb"No \w+ (in the system|configured)\b.*(?:\n\s*)?")
_LONGEST_HELD_BACK = MIB  # it is joined again with each piece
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
    for encoded in io.BytesIO(body):  # decoded one by one, or a long reply would be in memory twice
        if not (line := encoded.removesuffix(b"\n").decode(errors="replace")):
            continue
        if not starts_record(line):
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
    """One long reply, read while it arrives. From the first unreadable record on, it is left to `finish`."""

    def __init__(self, starts_record: Callable[[str], object], parse: Callable[[str], Value]) -> None:
        self._starts_record = starts_record
        self._parse = parse
        self._values: list[Value] = []
        self._held_back = b""
        self._has_stopped = False

    def sift(self, piece: bytes) -> bytes:
        """Lets through what it has not read. An empty piece ends the reply, and gets the last record."""
        if self._has_stopped:
            return piece
        unread = self._held_back + piece
        try:
            unread = self._read_up_to_last_record(unread)
            self._has_stopped = not piece or len(unread) > _LONGEST_HELD_BACK
        except (ValueError, LookupError):
            self._has_stopped = True
        self._held_back = b"" if self._has_stopped else unread
        return unread if self._has_stopped else b""

    def finish(self, rest: bytes) -> Parsed[list[Value]]:
        parsed = parse_records(rest, self._starts_record, self._parse, read_before=len(self._values))
        return Parsed(self._values + parsed.value, parsed.shortfalls)

    def _read_up_to_last_record(self, text: bytes) -> bytes:
        """Gives what is left. The last record may go on in the next piece, if it has a comment."""
        end = text.rfind(b"\n")
        while end > 0:
            start = text.rfind(b"\n", 0, end) + 1
            if self._starts_record(text[start:end].decode(errors="replace")):
                self._values += list(map(self._parse, record_lines(text[:start], self._starts_record)))
                return text[start:]
            end = start - 1
        return text
