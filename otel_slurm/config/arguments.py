"""Checks the types of settings that a program passes. msgspec checks only those that it reads from a file."""

import functools
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from msgspec import Struct, inspect
from msgspec.structs import force_setattr

from otel_slurm.support.errors import ConfigError


def check_types(settings: Struct) -> None:
    """Also takes a Path for a string, and any iterable for a list."""
    for field in _fields(type(settings)):
        force_setattr(settings, field.name, _checked(field.name, getattr(settings, field.name), field.type))


@functools.cache
def _fields(kind: type[Struct]) -> tuple[inspect.Field, ...]:
    described = inspect.type_info(kind)
    assert isinstance(described, inspect.StructType)
    return described.fields


def _checked(name: str, value: Any, expected: inspect.Type) -> Any:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    match expected:
        case inspect.UnionType():
            return None if value is None and expected.includes_none else _one_of(name, value, expected.types)
        case inspect.StrType() | inspect.LiteralType():
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            _require(isinstance(value, str), name, "a string", value)
        case inspect.BoolType():
            _require(isinstance(value, bool), name, "True or False", value)
        case inspect.IntType():
            _require(is_number and value % 1 == 0, name, "a whole number", value)
            return int(value)
        case inspect.FloatType():
            _require(is_number, name, "a number", value)
        case inspect.StructType():
            _require(isinstance(value, expected.cls), name, f"a {expected.cls.__name__}", value)
        case inspect.DictType():
            _require(isinstance(value, Mapping), name, "a dict", value)
            return {
                _checked(f"each key of {name}", key, expected.key_type): _checked(
                    f"{name}.{key}", item, expected.value_type
                )
                for key, item in value.items()
            }
        case inspect.CollectionType():
            is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
            _require(is_list, name, "a list", value)
            items = [_checked(f"each item of {name}", item, expected.item_type) for item in value]
            return items if isinstance(value, list) else tuple(items)
    return value


def _one_of(name: str, value: Any, types: Iterable[inspect.Type]) -> Any:
    errors = []
    for expected in types:
        if not isinstance(expected, inspect.NoneType):
            try:
                return _checked(name, value, expected)
            except ConfigError as error:
                errors.append(error)
    raise errors[0]


def _require(holds: bool, name: str, wanted: str, value: object) -> None:
    # The message leaves the value out, because it may be a secret in the wrong place.
    if not holds:
        raise ConfigError(f"{name} must be {wanted}, not {type(value).__name__}")
