"""The period of a report, out of its flags, and the local days in it."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.support.errors import ConfigError

HOUR, DAY = 3600, 86400
_UNITS = {"s": 1, "m": 60, "min": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_LENGTH = re.compile(r"(\d{1,9}) ?(s|min|m|h|d|w)", re.ASCII)
_MONTH = re.compile(r"(\d{4})-(\d\d?)", re.ASCII)
_BEFORE_SLURM = 1_000_000_000  # in 2001; Slurm's commands refuse the earliest times


class PeriodFlags(NamedTuple):
    start: str | None = None
    end: str | None = None
    month: str | None = None
    last: str | None = None


class Period(NamedTuple):
    """Unix seconds, with the start and without the end."""

    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def holds(self, moment: int | None) -> bool:
        return moment is not None and self.start <= moment < self.end

    def overlap(self, start: int, end: int | None) -> int:
        """The seconds in common with a stretch of time, which may not have ended."""
        return max(0, min(self.end, end or self.end) - max(self.start, start))

    def midnights(self) -> Iterator[int]:
        """Those inside it, in local time. A day on which the clocks change is not 24 hours long."""
        day = date.fromtimestamp(self.start)
        while (midnight := _start_of(day := day + timedelta(days=1))) < self.end:
            yield midnight


def parse_period(flags: PeriodFlags, now: int) -> Period:
    """The period that the flags ask for. It may end in the future."""
    if flags.month is not None:
        if (flags.start, flags.end, flags.last) != (None, None, None):
            raise ConfigError("--month cannot be used together with --from, --to or --last")
        start, end = _month(flags.month.strip(), now)
    elif flags.start is not None and flags.last is not None:
        raise ConfigError("--from and --last cannot be used together")
    else:
        end = now if flags.end is None else _moment("--to", flags.end)
        if flags.start is None:
            start = end - _length("7d" if flags.last is None else flags.last)
        else:
            start = _moment("--from", flags.start)
    if start >= now:
        raise ConfigError(f"the period has not begun: it starts at {words.moment(start)}")
    if end <= max(start, _BEFORE_SLURM):
        raise ConfigError(f"the period is empty: it ends at {words.moment(end)}, and is without its end")
    return Period(max(start, _BEFORE_SLURM), end)


def _moment(flag: str, text: str) -> int:
    try:
        # Python reads the Z of UTC only from 3.11 on.
        return int(datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00")).timestamp())
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{flag} {text[:40]!r} is not a date or time such as 2026-11-03 or 2026-11-03T18:00"
        ) from None


def _length(text: str) -> int:
    if not (match := _LENGTH.fullmatch(text.strip().lower())) or not int(match[1]):
        raise ConfigError(f"--last {text[:40]!r} is not a length of time such as 90min, 12h, 7d or 4w")
    return int(match[1]) * _UNITS[match[2]]


def _month(text: str, now: int) -> tuple[int, int]:
    try:
        if text.lower() == "last":
            first = (date.fromtimestamp(now).replace(day=1) - timedelta(days=1)).replace(day=1)
        elif match := _MONTH.fullmatch(text):
            first = date(int(match[1]), int(match[2]), 1)
        else:
            raise ValueError
        return _start_of(first), _start_of((first + timedelta(days=31)).replace(day=1))
    except (ValueError, OverflowError):
        raise ConfigError(
            f"--month {text[:40]!r} is not a month such as 2026-11, nor the word last"
        ) from None


def _start_of(day: date) -> int:
    return int(datetime(day.year, day.month, day.day).timestamp())
