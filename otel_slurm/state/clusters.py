"""Gives each cluster its own tables in the state file. They belong to Slurm's ClusterName.

That name is known only after a reading, so a cluster begins with the tables that its `name` setting last
had, and changes to others if Slurm turns out to be another cluster. The setting also tells apart two
clusters with the same ClusterName.
"""

import itertools
import logging
import threading

from msgspec import Struct

from otel_slurm.state.store import Store
from otel_slurm.state.tables import Table, Tables

log = logging.getLogger(__name__)


class _Owner(Struct, frozen=True):
    setting: str  # the cluster's `name`; empty if it has none
    cluster_name: str | None = None  # None until Slurm has told it


class ClusterTables:
    """Hands out the state file's tables, so that no two clusters hold the same."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_use: set[str] = set()  # the keys of tables that a cluster holds
        self._new: set[str] = set()  # the keys that the file lacked when they were taken
        self._lock = threading.Lock()

    def likely(self, setting: str) -> Tables:
        """Takes the tables that a cluster with this `name` setting had, or new ones."""
        with self._lock:
            keys = [key for key, owner in self._unused().items() if owner.setting == setting]
            return self._take(keys[0] if keys else self._new_key(setting), setting)

    def confirmed(self, tables: Tables, setting: str, cluster_name: str, is_only_cluster: bool) -> Tables:
        """Gives `tables` back if they are those of this ClusterName, and otherwise the ones that are."""
        present = _owner(tables)
        if present.cluster_name == cluster_name:
            return tables
        with self._lock:
            unused = self._unused()
            keys = [key for key, owner in unused.items() if owner.cluster_name == cluster_name]
            keys.sort(key=lambda key: unused[key].setting != setting)
            if not keys and is_only_cluster and tables.cluster in self._new and not present.cluster_name:
                # Tables that Slurm has never named are this cluster's, if their setting allows it.
                keys = [key for key, owner in unused.items() if owner in (_Owner(""), _Owner(cluster_name))]
            if keys or present.cluster_name:
                self._in_use.discard(tables.cluster)
                tables = self._take(keys[0] if keys else self._new_key(setting), setting)
            if present.cluster_name:
                log.warning(
                    "the cluster is %s, so the state of %s is set aside", cluster_name, present.cluster_name
                )
            if tables.cluster in self._new and not _owner(tables).cluster_name:
                log.info("the state has no history of %s yet, so its counters start at 0", cluster_name)
        _owners(tables).put("cluster", _Owner(setting, cluster_name))
        return tables

    def release(self, tables: Tables) -> None:
        with self._lock:
            self._in_use.discard(tables.cluster)

    def _take(self, key: str, setting: str) -> Tables:
        self._in_use.add(key)
        tables = Tables(self._store, key)
        _owners(tables).put("cluster", _Owner(setting, _owner(tables).cluster_name))
        return tables

    def _unused(self) -> dict[str, _Owner]:
        keys = (key for key in self._store.clusters() if key not in self._in_use)
        return {key: _owner(Tables(self._store, key)) for key in keys}

    def _new_key(self, setting: str) -> str:
        taken = {*self._store.clusters(), *self._in_use}
        keys = itertools.chain([setting], (f"{setting}#{number}" for number in itertools.count(2)))
        self._new.add(key := next(key for key in keys if key not in taken))
        return key


def _owners(tables: Tables) -> Table[str, _Owner]:
    return tables.open("owner", str, _Owner)


def _owner(tables: Tables) -> _Owner:
    """The cluster that the tables belong to. Without an owner's row, their key is its `name` setting."""
    return _owners(tables).rows.get("cluster") or _Owner(tables.cluster)
