"""Dictionaries that remember which keys changed, so that only those are saved."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from otel_slurm.state.store import Store

Key = TypeVar("Key")
Value = TypeVar("Value")


class Table(Generic[Key, Value]):
    """One saved dictionary.

    Read `rows` freely, but change it through `put` and `pop`, also after changing a value in place.
    """

    def __init__(self, rows: dict[Key, Value]) -> None:
        self.rows = rows
        self._unsaved: dict[Key, bool] = {}  # each changed key, and whether the store has a row for it
        self._redacted: Callable[[Value], Value] = lambda value: value

    def redact_with(self, redacted: Callable[[Value], Value]) -> None:
        """From now on, saves what `redacted` makes of each row. The rows in memory stay whole."""
        self._redacted = redacted
        for key, value in self.rows.items():
            if redacted(value) != value:
                self._unsaved.setdefault(key, True)

    def put(self, key: Key, value: Value) -> None:
        self._unsaved.setdefault(key, key in self.rows)
        self.rows[key] = value

    def pop(self, key: Key) -> Value:
        if not self._unsaved.setdefault(key, True):
            del self._unsaved[key]  # it came and went between two saves
        return self.rows.pop(key)

    def encoded(self, all_rows: bool) -> Iterator[tuple[bytes, bytes | None]]:
        """The rows that changed, or all. None stands for a row that is gone."""
        encode = msgspec.json.Encoder().encode
        for key in self.rows if all_rows else self._unsaved:
            yield encode(key), encode(self._redacted(self.rows[key])) if key in self.rows else None

    def mark_saved(self) -> None:
        self._unsaved.clear()


class Tables:
    """All the tables of one cluster. Without a state file they are saved in memory."""

    def __init__(self, store: Store | None = None, cluster: str = "") -> None:
        self.store = store or Store()
        self.cluster = cluster
        self._tables: dict[str, Table[Any, Any]] = {}
        self._times_made_anew = self.store.times_made_anew

    def as_last_saved(self) -> "Tables":
        """New tables, without the changes since the last save."""
        return Tables(self.store, self.cluster)

    def open(
        self,
        name: str,
        key_type: type[Key],
        value_type: type[Value],
        compact: Callable[[Key, Value], None] = lambda key, value: None,
    ) -> Table[Key, Value]:
        """Reads a table from the store.

        The types are part of the state's format: a new field needs a default.

        `compact` gets each row as it is read, before the copies that it drops can pile up.
        """
        if name in self._tables:  # after a reload
            return self._tables[name]
        rows = {}
        keys, values = msgspec.json.Decoder(key_type), msgspec.json.Decoder(value_type)
        try:
            for encoded_key, encoded_value in self.store.records(self.cluster, name):
                key = keys.decode(encoded_key)
                rows[key] = values.decode(encoded_value)
                compact(key, rows[key])
        except msgspec.DecodeError as error:
            raise self.store.damaged(f"a row of {name} is unreadable: {error}") from None
        self._tables[name] = table = Table(rows)
        return table

    def save(self) -> None:
        """Saves all changes or none. After a StateError, the next call tries the same changes again."""
        with self.store.transaction():
            all_rows = self._times_made_anew != self.store.times_made_anew
            for name, table in self._tables.items():
                if all_rows:
                    self.store.delete_records(self.cluster, name)
                self.store.write_records(self.cluster, name, table.encoded(all_rows))
            self.store.after_commit(self._mark_saved)

    def _mark_saved(self) -> None:
        self._times_made_anew = self.store.times_made_anew
        for table in self._tables.values():
            table.mark_saved()
