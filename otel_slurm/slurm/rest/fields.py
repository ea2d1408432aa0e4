"""The shapes that one field takes across API versions."""

import math
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec import Struct

from otel_slurm.slurm.backend import Parsed, describe, parse_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_fields import wait_status
from otel_slurm.support.errors import SourceError

Shape = TypeVar("Shape")
Value = TypeVar("Value")

# NO_VAL and INFINITE, in 32 and 64 bits. In 16 bits they are ordinary job ids and sizes.
_SENTINELS = frozenset((2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1, float(2**64)))


class Wrapped(Struct, frozen=True):
    set: bool = False
    infinite: bool = False
    number: int | float | None = None


Number = int | float | Wrapped | None
Words = str | tuple[str, ...] | None


class _Signal(Struct, frozen=True):
    id: Number = None
    signal_id: Number = None  # in accounting, before v0.0.40


class _Exit(Wrapped, frozen=True):
    return_code: Number = None
    signal: _Signal = _Signal()


ExitCode = int | _Exit | None  # a wait status, bare or wrapped, or its parts


def exit_status(field: ExitCode) -> tuple[int | None, int | None]:
    """The exit code and the signal."""
    if not isinstance(field, _Exit) or field.set:
        return wait_status(integer(field))
    signal = integer(field.signal.id or field.signal.signal_id)
    code = integer(field.return_code)
    return (0 if signal and code is None else code), signal or None


def number(field: Number) -> float | None:
    if isinstance(field, Wrapped):
        field = field.number if field.set and not field.infinite else None
    return None if field is None or field in _SENTINELS or not 0 <= field < 2**64 else field


def integer(field: Number) -> int | None:
    value = number(field)
    return None if value is None else math.floor(value)


def required(field: Number, name: str) -> int:
    value = integer(field)
    if value is None:
        raise ValueError(f"{name} is not set")
    return value


def timestamp(field: Number) -> int | None:
    return integer(field) or None


def minutes(field: Number) -> int | None:
    value = integer(field)
    return None if value is None else value * 60


def words(field: Words) -> tuple[str, ...]:
    return field if isinstance(field, tuple) else values.names(field)


def decode_rows(
    rows: list[msgspec.Raw],
    shape: type[Shape],
    build: Callable[[Shape], Value | None],
    all_may_be_bad: bool = False,
) -> Parsed[list[Value]]:
    """Decodes only the fields of `shape`, a row at a time."""
    decoder = msgspec.json.Decoder(shape)

    def parse(row: msgspec.Raw) -> Value | None:
        try:
            return build(decoder.decode(row))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None

    return parse_rows(rows, parse, all_may_be_bad)


def decode_object(raw: msgspec.Raw, shape: type[Shape], what: str) -> Shape:
    try:
        return msgspec.json.decode(raw, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SourceError(f"slurmrestd's {what} cannot be read: {describe(error)}") from None
