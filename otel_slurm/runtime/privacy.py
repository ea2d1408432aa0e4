"""Decides which users' names a cluster's state may hold: only those that an enabled feature needs."""

from collections.abc import Sequence

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.family import Family
from otel_slurm.events.stream import left_over_events
from otel_slurm.history.user_names import save_only_needed_names
from otel_slurm.state.tables import Tables


def limit_saved_names(
    tables: Tables, config: Config, cluster: Cluster, families: Sequence[Family], events: bool
) -> None:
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
