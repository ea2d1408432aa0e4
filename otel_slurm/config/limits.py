"""The type and the size that a setting may have, whether a file, a flag, a variable or a program gave it.

The sizes are far above any real site's. They keep a slip from costing minutes or all memory.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from typing import Any

import msgspec
from msgspec import Struct

from otel_slurm.config.patterns import pattern_weight, split_names
from otel_slurm.support.errors import ConfigError

LARGEST_COUNT = 2**63 - 1
LARGEST_AMOUNT = 10**12  # of seconds or MiB
MOST_TABLES = 200  # of [[clusters]], and of [[destinations]]
MOST_NAMES = 50_000
MOST_PATTERNS = 2000
LONGEST_NAME = 256
LONGEST_TEXT = 16 * 1024
_LONGEST_ITEM = 1024 * 1024  # of a list, where one item may be many names with commas between them
_IN_WORDS = {
    "`array": "a list",
    "`bool": "True or False",
    "`float": "a number",
    "`int": "a whole number",
    "`object": "a dict",
    "`str": "a string",
}

_fields = functools.cache(msgspec.structs.fields)


def convert_fields(settings: Struct) -> None:
    """Gives each field its declared type, or raises a ConfigError without the value, which may be secret."""
    for field in _fields(type(settings)):
        value = _plain(field.name, getattr(settings, field.name), LONGEST_TEXT)
        try:
            converted = msgspec.convert(value, field.type)
        except msgspec.ValidationError as error:
            if not str(error).startswith("Invalid enum"):  # the schema names the nearest choice
                raise _wrong_type(field, value, str(error)) from None
            converted = value
        msgspec.structs.force_setattr(settings, field.name, value if isinstance(value, tuple) else converted)


def check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise ConfigError(f"there are {count:,} {what}, and the limit is {most:,}")


def check_names(lists: Iterable[tuple[str, Iterable[str]]]) -> None:
    """Limits all of a config's lists of names together. Each comes with its key."""
    names = patterns = 0
    for key, items in lists:
        for item in items:
            found = split_names([item])
            if any(len(name) > LONGEST_NAME for name in found):
                raise ConfigError(f"{key} holds a name of more than {LONGEST_NAME} characters")
            names, patterns = names + (len(found) or 1), patterns + sum(map(pattern_weight, found))
            if names > MOST_NAMES or patterns > MOST_PATTERNS:
                raise ConfigError(
                    f"{key} is too long: all lists together may hold {MOST_NAMES:,} names, "
                    f"of which {MOST_PATTERNS:,} may be short patterns"
                )


def _plain(name: str, value: Any, longest: int, depth: int = 0) -> Any:
    """The value in the types that msgspec takes: a Path becomes a string, and any iterable a tuple."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        check_count(f"characters in {name}", len(value), longest)
    elif isinstance(value, Real) and not isinstance(value, bool):
        if not -LARGEST_COUNT <= value <= LARGEST_COUNT and value % 1 == 0:  # type: ignore[operator]
            raise ConfigError(f"{name} is out of range: it has more than 18 digits")
        return int(value) if value % 1 == 0 else float(value)  # type: ignore[call-overload]
    elif isinstance(value, Mapping) and depth < 2:
        check_count(f"entries in {name}", len(value), MOST_NAMES)
        return {key: _plain(name, item, longest, depth + 1) for key, item in value.items()}
    elif isinstance(value, Iterable) and not isinstance(value, bytes | Mapping) and depth == 0:
        items = [_plain(name, item, _LONGEST_ITEM, depth=2) for item in islice(value, MOST_NAMES + 1)]
        if len(items) > MOST_NAMES:
            raise ConfigError(f"{name} has more than {MOST_NAMES:,} items")
        return items if isinstance(value, list) else tuple(items)
    return value


def _wrong_type(field: msgspec.structs.FieldInfo, value: object, error: str) -> ConfigError:
    """Rewords msgspec's "Expected `str`, got `int` - at `$[0]`" for those who write Python."""
    problem, is_inside, _ = error.partition(" - at ")
    expected, _, got = problem.removeprefix("Expected ").partition(", got ")
    wanted = next((words for start, words in _IN_WORDS.items() if expected.startswith(start)), None)
    if wanted is None:
        return ConfigError(f"{field.name}: {problem}")
    classes = [kind for kind in (field.type, *getattr(field.type, "__args__", ())) if _is_struct(kind)]
    if wanted == "a dict" and classes:
        wanted = f"a {classes[0].__name__}"
    if is_inside:
        return ConfigError(f"each item of {field.name} must be {wanted}, not {got.strip('`')}")
    return ConfigError(f"{field.name} must be {wanted}, not {type(value).__name__}")


def _is_struct(kind: object) -> bool:
    return isinstance(kind, type(Struct))
