"""Keeps a cluster's state private: which users' names it may hold, and who may see its counters."""

from collections.abc import Sequence

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.family import Family
from otel_slurm.events.stream import left_over_events
from otel_slurm.history.user_names import save_only_needed_names
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.tables import Tables


def limit_saved_names(
    tables: Tables, config: Config, cluster: Cluster, families: Sequence[Family], events: bool
) -> None:
    """Saves only the names that an enabled feature needs."""
    site = ClusterSettings(config, cluster)
    events_name_users = events and config.events.users
    counting = [family for family in families if family.history]
    counts_by_user = any(family.user_names or site.queue_field == "user" for family in counting)
    needs_users = events_name_users or counts_by_user or (events and site.queue_field == "user")
    save_only_needed_names(tables, lambda run: needs_users and bool(site.queue_of(run)), events_name_users)
    if not events:
        left_over = left_over_events(tables)
        for id in list(left_over.rows):
            left_over.pop(id)


def recall_database_privacy(tables: Tables, snapshot: Snapshot) -> None:
    """Saves slurmdbd's PrivateData, so that a start while slurmdbd is down does not open the page."""
    saved = tables.open("private_data", str, frozenset[str])
    words = saved.rows.get("slurmdbd", frozenset())
    if snapshot.accounting:
        if snapshot.accounting.private_data != words:
            saved.put("slurmdbd", snapshot.accounting.private_data)
    elif snapshot.private_data is not None and "accounting" in {*snapshot.status, *snapshot.pending}:
        snapshot.private_data |= words
