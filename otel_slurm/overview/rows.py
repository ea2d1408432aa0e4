"""The first rows of a list that may be long."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Row = TypeVar("Row")
Thing = TypeVar("Thing")


@dataclass(frozen=True)
class Rows(Generic[Row]):
    shown: Sequence[Row]
    more: int  # how many were left out


def first_rows(things: Sequence[Thing], most: int | None, row_of: Callable[[Thing], Row]) -> Rows[Row]:
    """Makes rows of the first `most` things, or of all if that is None."""
    shown = list(map(row_of, things[:most]))
    return Rows(shown, len(things) - len(shown))
