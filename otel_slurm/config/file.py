"""Reads the TOML file, and words its mistakes for the person who typed it."""

import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
import tomli
from msgspec import inspect

from otel_slurm.config.attribute_tables import read_attributes, read_pattern_tables
from otel_slurm.config.limits import MOST_TABLES, check_count
from otel_slurm.config.schema import FORMAT_VERSION, Config, not_one_of
from otel_slurm.config.secret_variables import withhold_secret_variables
from otel_slurm.support.errors import ConfigError

MAX_CONFIG_BYTES = 1024 * 1024
_PATH_KEY = re.compile(r".*_file|.*_root|.*_dir|slurm_conf|replay")
_EXPECTED_AMOUNT = "Expected a number such as 0.05, with a point and without a currency"
_SECRET_KEYS = ("token", "password")


def load_config(path: str | os.PathLike[str]) -> Config:
    """The settings in a TOML file. Relative paths in it start from the file's folder."""
    path = Path(path)
    try:
        table = tomli.loads(_read(path))
        if table.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            table = {"version": table["version"]}  # its other keys may be unknown to us
        config = msgspec.convert(_tidy(table, inspect.type_info(Config), "", path.absolute().parent), Config)
        withhold_secret_variables(config)
        return config
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        problem = re.sub("Invalid decimal string|Expected `decimal[^`]*`", _EXPECTED_AMOUNT, problem)
        problem = problem.replace("`", "").replace(" | null", "").replace("object", "table")
        raise ConfigError(f"{path}: {place[:-1] + ': ' if place else ''}{problem}") from None
    except tomli.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_stray_character(error)}") from None
    except RecursionError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except ValueError:  # Python turns no number of thousands of digits into text, or back
        raise ConfigError(f"{path}: a number is out of range: it has thousands of digits") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigError("the file is larger than the limit of 1 MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"the file is not UTF-8 (byte {error.start}); save it as UTF-8") from None


def _stray_character(error: tomli.TOMLDecodeError) -> str:
    """Names one that is hard to see, such as a curly quote. The line is not quoted: it may hold a secret."""
    character = error.doc[error.pos : error.pos + 1]
    if character == "\n" or (character.isascii() and character.isprintable()):
        return ""
    return f"; the character there is {unicodedata.name(character, ascii(character))}"


def _unknown_key(name: str, prefix: str, valid: Collection[str]) -> ConfigError:
    if name in _SECRET_KEYS and f"{name}_file" in valid:
        return ConfigError(f"{prefix}{name}: secrets stay out of this file; use {name}_file or {name}_env")
    if name in Config.__struct_fields__:
        return ConfigError(f"{prefix}{name}: {name} is a top-level key; move it above the first [table]")
    return not_one_of("key", name, valid, prefix)


def _tidy(value: Any, expected: inspect.Type, key: str, folder: Path) -> Any:
    """Refuses unknown keys, folds the case of enum values and anchors paths. msgspec checks the types."""
    if isinstance(expected, inspect.UnionType):
        expected = expected.types[0]
    if isinstance(expected, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in expected.fields}
        prefix = f"{key}." if key else ""
        for name in value:
            if name not in fields:
                raise _unknown_key(name, prefix, fields)
        return {name: _tidy(item, fields[name], prefix + name, folder) for name, item in value.items()}
    if isinstance(expected, inspect.DictType) and key.endswith("attributes") and isinstance(value, dict):
        has_patterns = isinstance(expected.value_type, inspect.DictType)
        return read_pattern_tables(value, key) if has_patterns else read_attributes(value, key)
    if isinstance(expected, inspect.CollectionType):
        if isinstance(value, dict) and isinstance(expected.item_type, inspect.StructType):
            raise ConfigError(f"{key} is a list of tables; write [[{key}]] with two brackets")
        if isinstance(value, list):
            if isinstance(expected.item_type, inspect.StructType):  # before each is built and checked
                check_count(key, len(value), MOST_TABLES)
            return tuple(_tidy(item, expected.item_type, key, folder) for item in value)
    if isinstance(value, str):
        if "\0" in value:
            raise ConfigError(f"{key} holds a NUL character")
        if isinstance(expected, inspect.LiteralType):
            choice = value.strip().lower()
            if choice not in expected.values:
                raise not_one_of(f"value of {key}:", value, [str(valid) for valid in expected.values])
            return choice
        if value and _PATH_KEY.fullmatch(key.rpartition(".")[2]):
            return str(folder / os.path.expanduser(value))  # noqa: PTH111 - Path's raises for "~nobody"
    return value
