"""Slurm's spellings of single values: counts, sizes, durations and the words for "nothing"."""

import math
import re
import sys
from functools import lru_cache

from otel_slurm.support.units import MIB

_NOTHING = frozenset(
    ("", "(null)", "N/A", "n/a", "None", "NONE", "Unknown", "UNLIMITED", "INFINITE", "NOT_SET", "INVALID")
)
UNSET = frozenset((2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1))  # NO_VAL and INFINITE
_QUANTITY = re.compile(r"(\d{1,20})(?:\.(\d{1,9}))?([KMGTP]?)", re.ASCII | re.IGNORECASE)
_DURATION = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d{1,6})?)", re.ASCII)


def name(text: str | None) -> str:
    """The name in a field.

    Empty where Slurm has no name. A user may well call an account None, so that stays.
    """
    return "" if text in (None, "(null)", "N/A") else str(text)


def shared(text: str) -> str:
    """One copy of a name that many records hold."""
    return sys.intern(text)


def shared_hosts(host_list: str) -> str:
    """Gives one shared copy of a host's name.

    Only a single name is shared: there is no end of distinct lists, and Python 3.12 would free none.
    """
    return host_list if "[" in host_list or "," in host_list else shared(host_list)


def names(text: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, name(text).split(","))))


def count(text: str | bytes) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise ValueError(f"{text[:40]!r} is not a count")
    return int(text)


def optional_count(text: str | None) -> int | None:
    value = None if text is None or text in _NOTHING else count(text)
    return None if value in UNSET else value


@lru_cache(maxsize=256)  # so that the runs that ended together share the number
def timestamp(text: str | None) -> int | None:
    if text and len(text) == 10 and text < "4" and text.isdecimal():  # nearly all, and quicker
        return int(text) or None
    return optional_count(text) or None


def ratio(text: str | None) -> float | None:
    if text is None or text in _NOTHING:
        return None
    value = float(text)
    return value if math.isfinite(value) else None


def quantity(text: str, unit: int = 1) -> int:
    """A number with a suffix in powers of 1024. Without one, it counts `unit`s."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity")
    whole, fraction, suffix = match.groups("")
    scale = 1 << 10 * ("KMGTP".index(suffix.upper()) + 1) if suffix else unit
    return int(whole + fraction) * scale // int(10 ** len(fraction))


def mebibytes(value: int | None) -> int | None:
    return None if value is None else value * MIB


def duration(text: str) -> float:
    """[D-][H:]M:SS[.mmm] in seconds."""
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a duration")
    days, hours, minutes, seconds = match.groups("0")
    return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(seconds)


def optional_duration(text: str | None) -> int | None:
    return None if text is None or text in _NOTHING else int(duration(text))
