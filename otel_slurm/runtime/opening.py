"""Opens a cluster: chooses its families, sources and backend, and makes a monitor of them."""

from collections.abc import Collection, Sequence

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.family import Family
from otel_slurm.events.cluster_events import event_sources
from otel_slurm.families.catalogue import FAMILIES, choose_families, sources_of
from otel_slurm.model.snapshot import ESSENTIAL, FROM_ACCOUNTING, SourceName
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.connect import backend_settings, connect, connect_recording
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.support.errors import ConfigError


def open_cluster(
    config: Config, cluster: Cluster, *, only: Sequence[SourceName] | None = None, events: bool = False
) -> ClusterMonitor:
    """Opens it for an agent or the library, which take a reading each interval."""
    families = choose_families(config)
    sources = only or _sources_to_read(config, families, event_sources(config.events) if events else ())
    user_names = (events and config.events.users) or _needs_user_names(config, cluster, families)
    poller = _poller(config, cluster, sources, user_names, awaited=ESSENTIAL)
    return ClusterMonitor(config, cluster, families, poller, repeating=True, events=events)


def open_for_one_reading(
    config: Config, cluster: Cluster, *, only: Sequence[SourceName] | None = None, user_names: bool = False
) -> ClusterMonitor:
    """Opens it for a command that takes one reading and ends.

    Such a reading has no earlier one to start from. So it looks back in accounting, and shows a new
    counter's value at once. It also reads jobs and nodes whichever families are on, for the exit status.
    """
    families = choose_families(config)
    sources = only or _sources_to_read(config, families, ESSENTIAL)
    user_names = user_names or _needs_user_names(config, cluster, families)
    poller = _poller(config, cluster, sources, user_names, awaited=None)
    return ClusterMonitor(config, cluster, families, poller, repeating=False)


def open_for_recording(config: Config, cluster: Cluster) -> tuple[ClusterMonitor, Recording]:
    """Opens it for one reading whose replies are kept. They serve the default families too."""
    families = {*choose_families(config), *(family for family in FAMILIES if family.role == "default")}
    backend, recording = connect_recording(config, cluster)
    poller = Poller(backend, _sources_to_read(config, families), config, cluster.name)
    return ClusterMonitor(config, cluster, list(families), poller, repeating=False), recording


def _poller(
    config: Config,
    cluster: Cluster,
    sources: Sequence[SourceName],
    user_names: bool,
    awaited: Collection[SourceName] | None,
) -> Poller:
    backend, recorded_at = connect(config, cluster, user_names)
    settings = backend_settings(config, cluster, user_names)
    return Poller(
        backend, sources, config, cluster.name, recorded_at, awaited=awaited, backend_settings=settings
    )


def _needs_user_names(config: Config, cluster: Cluster, families: Sequence[Family]) -> bool:
    settings = ClusterSettings(config, cluster)
    return (
        any(family.user_names for family in families)
        or (settings.hides_users and any(family.lists_users for family in families))
        or settings.queue_field == "user"
    )


def _sources_to_read(
    config: Config, families: Collection[Family], more: Collection[SourceName] = ()
) -> list[SourceName]:
    sources = {*sources_of(families), *more}
    if config.history == "readings":
        if needy := [family.name for family in families if family.steps]:
            raise ConfigError(f'the family {needy[0]} needs accounting, but history is "readings"')
        sources.difference_update(FROM_ACCOUNTING)
    return sorted(sources)
