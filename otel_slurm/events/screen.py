"""Applies today's settings to events that were queued under earlier ones."""

from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.events.records import Event, pack_batch, unpack


class EventScreen:
    def __init__(self, config: Config) -> None:
        self._settings = config.events
        self._sites = {cluster.name or "": ClusterSettings(config, cluster) for cluster in config.clusters}
        # For the events of a cluster that has been renamed or removed.
        self._usual_site = ClusterSettings(
            config, config.clusters[0] if len(config.clusters) == 1 else Cluster()
        )

    def __call__(self, cluster: str, packed: bytes) -> bytes | None:
        """Gives the batch without excluded jobs and unwanted names, or None if nothing is left."""
        site, batch = self._sites.get(cluster, self._usual_site), unpack(packed)
        allowed = [self._without_names(event) for event in batch.events if not _is_excluded(event, site)]
        if allowed == batch.events:
            return packed
        return pack_batch(replace(batch, events=allowed)) if allowed else None

    def _without_names(self, event: Event) -> Event:
        hidden = set() if self._settings.job_names else {"job_name"}
        if not self._settings.users:
            hidden |= {"user", "set_by", "cancelled_by", *(["queue"] if _queue_is_the_user(event) else [])}
        if hidden.isdisjoint(event.attributes):
            return event
        return replace(event, attributes={k: v for k, v in event.attributes.items() if k not in hidden})


def _queue_is_the_user(event: Event) -> bool:
    """Whether the event's queue is its user, and not an account that merely has the same name."""
    queue = event.attributes.get("queue")
    return queue == event.attributes.get("user") and queue != event.account


def _is_excluded(event: Event, site: ClusterSettings) -> bool:
    if "job_id" not in event.attributes:
        return False
    queue, pool, user = (str(event.attributes.get(name, "")) for name in ("queue", "pool", "user"))
    queue = site.queue(event.account or queue, pool, user)  # events saved in format 1 have no account
    return site.excludes_pool(pool) or (bool(queue) and site.excludes_queue(queue))
