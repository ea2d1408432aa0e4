"""Dictionaries that remember which keys changed, so that only those are saved."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from otel_slurm.state.file import StateFile

Key = TypeVar("Key")
Value = TypeVar("Value")


class Table(Generic[Key, Value]):
    """Read `rows` freely, but change it through `put` and `pop`, also after changing a value in place."""

    def __init__(self, rows: dict[Key, Value], durable: bool) -> None:
        self.rows = rows
        self._durable = durable
        self._unsaved: dict[Key, bool] = {}  # each changed key, and whether the file has a row for it

    def put(self, key: Key, value: Value) -> None:
        if self._durable:
            self._unsaved.setdefault(key, key in self.rows)
        self.rows[key] = value

    def pop(self, key: Key) -> Value:
        if self._durable and not self._unsaved.setdefault(key, True):
            del self._unsaved[key]  # it came and went between two saves
        return self.rows.pop(key)

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Encoded. None stands for a row that is gone."""
        encode = msgspec.json.Encoder().encode
        for key in self._unsaved:
            yield encode(key), encode(self.rows[key]) if key in self.rows else None

    def mark_saved(self) -> None:
        self._unsaved.clear()

    def release_spare_room(self) -> None:
        """A dictionary that keys pass through doubles in size, and a copy of it does not."""
        self.rows = dict(self.rows)


class Tables:
    """All the tables of one cluster. Without a state file they live in memory alone."""

    def __init__(self, file: StateFile | None = None, cluster: str = "") -> None:
        self._file = file
        self._cluster = cluster
        self._tables: dict[str, Table[Any, Any]] = {}

    def open(
        self,
        name: str,
        key_type: type[Key],
        value_type: type[Value],
        compact: Callable[[Key, Value], None] = lambda key, value: None,
    ) -> Table[Key, Value]:
        """The types are part of the state's format: a new field needs a default.

        `compact` gets each row as it is read, before the copies that it drops can pile up.
        """
        if name in self._tables:  # after a reload
            return self._tables[name]
        rows = {}
        if self._file:
            keys, values = msgspec.json.Decoder(key_type), msgspec.json.Decoder(value_type)
            try:
                for encoded_key, encoded_value in self._file.records(self._cluster, name):
                    key = keys.decode(encoded_key)
                    rows[key] = values.decode(encoded_value)
                    compact(key, rows[key])
            except msgspec.DecodeError as error:
                raise self._file.damaged(f"a row of {name} is unreadable: {error}") from None
        self._tables[name] = table = Table(rows, durable=self._file is not None)
        return table

    def save(self) -> None:
        """All changes or none. After a StateError, the next call tries the same changes again."""
        for table in self._tables.values():
            table.release_spare_room()
        if self._file:
            with self._file.transaction():
                for name, table in self._tables.items():
                    self._file.write_records(self._cluster, name, table.changes())
                    self._file.after_commit(table.mark_saved)
