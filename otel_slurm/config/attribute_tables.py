"""Reads the tables of a site's own attributes, whose keys are free, as people write them in TOML."""

from typing import Any

import msgspec

from otel_slurm.config.schema import Cluster, Config
from otel_slurm.support.errors import ConfigError

_SETTING_TYPES = {
    field.name: field.type for table in (Cluster, Config) for field in msgspec.structs.fields(table)
}


def read_attributes(table: dict[str, Any], key: str) -> dict[str, str]:
    _refuse_settings(table, key)
    return _texts(table, key)


def read_pattern_tables(tables: dict[str, Any], key: str) -> dict[str, dict[str, str]]:
    found = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ConfigError(
                f'{key}.{name[:80]}: write a table [{key}.ATTRIBUTE] with lines "PATTERN" = "VALUE"'
            )
        if any(isinstance(value, dict) for value in table.values()):
            raise ConfigError(f"{key}.{name[:80]}: put quotes around a name or pattern that holds a dot")
        _refuse_settings({k: v for k, v in table.items() if _is_valid_setting(k, v)}, f"{key}.{name[:80]}")
        found[name] = _texts(table, f"{key}.{name[:80]}")
    return found


def _is_valid_setting(name: str, value: Any) -> bool:
    """Whether the name and value could be a top-level setting.

    An account may be called history or events, but its department will not be "auto".
    """
    try:
        return msgspec.convert(value, _SETTING_TYPES[name]) is not None
    except (KeyError, msgspec.ValidationError):
        return not isinstance(value, str)


def _refuse_settings(table: dict[str, Any], key: str) -> None:
    """Refuses a setting that stands in a table of attributes.

    A setting that is typed below a table belongs to it, and would silently keep its default.
    """
    settings = {*Config.__struct_fields__} - {"server", "clusters"}  # these could only be tables
    if key.startswith("clusters."):
        settings.update(Cluster.__struct_fields__)
    for name in table:
        if name in settings:
            raise ConfigError(f"{key}.{name[:80]}: {name} is a setting; move it above the table [{key}]")


def _texts(table: dict[str, Any], key: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for name, value in table.items():
        if isinstance(value, dict):  # TOML reads a bare dotted name, such as data.center, as tables
            texts |= {f"{name}.{rest}": text for rest, text in _texts(value, f"{key}.{name[:80]}").items()}
        elif isinstance(value, str) or type(value) is int:
            texts[name] = str(value).strip()
        else:
            raise ConfigError(f"{key}.{name[:80]} must be one text in quotes")
    return texts
