"""A compute node's monitor, made of the same parts as a cluster's."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.schema import changed
from otel_slurm.engine.family import Family
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.events.node_events import find_node_events
from otel_slurm.events.stream import EventStream
from otel_slurm.families.catalogue import choose_node_families
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Snapshot, SourceName
from otel_slurm.node.backend import NodeBackend
from otel_slurm.overview.node import NodeOverview, node_overview
from otel_slurm.runtime.monitor import ClusterMonitor, Observer
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.conf_file import find_slurm_conf, read_cluster_name
from otel_slurm.slurm.privacy import PrivacyWatch
from otel_slurm.support.errors import ConfigError
from otel_slurm.view.cluster import ClusterView
from otel_slurm.view.node import NodeView

# Not the cluster agent's, so that the two can push from one host without overwriting each other.
SERVICE_NAME = "otel-slurm-node"
_MOST_JOBS_SHOWN = 64  # on the status page


class NodeMonitor(ClusterMonitor):
    service_name = SERVICE_NAME

    def __init__(
        self,
        config: Config,
        families: Sequence[Family],
        poller: Poller,
        backend: NodeBackend,
        repeating: bool,
    ) -> None:
        super().__init__(config, config.clusters[0], families, poller, repeating)
        self.backend = backend
        wants_events = repeating and config.destinations_for("logs")
        self._events = EventStream(config, self.cluster, self.tables) if wants_events else None

    @property
    def events(self) -> EventStream | None:
        return self._events

    def evaluate(
        self, snapshot: Snapshot, agent: AgentStatus | None = None, observe: Observer | None = None
    ) -> MetricSet:
        if self._events:
            jobs = NodeView(snapshot, self.settings).named_jobs
            gpus = self.backend.gpus_of_ended_jobs
            ended = find_node_events(snapshot.cluster, jobs, gpus, self.settings, self.config.events)
            self._events.add(ended, snapshot.time, SERVICE_NAME)
        return super().evaluate(snapshot, agent, observe)

    def overview(self, view: ClusterView, metric_set: MetricSet) -> NodeOverview:
        return node_overview(view, self.backend.node_name, _MOST_JOBS_SHOWN)

    def start(self) -> None:
        self.backend.start_sampling()

    def take_over(self, previous: ClusterMonitor) -> None:
        assert isinstance(previous, NodeMonitor)
        if self.poller.keeps_backend_of(previous.poller):
            self.backend = previous.backend
        else:
            self.backend.take_over(previous.backend)
        super().take_over(previous)

    def prepare_last_reading(self) -> bool:
        """Only this agent knows of the jobs that have ended since its last reading."""
        self.backend.begin_stopping()
        return True


class NodeParts(NamedTuple):
    config: Config  # with only this node's cluster
    monitor: ClusterMonitor
    backend: NodeBackend


def open_node(config: Config, *, repeating: bool = True) -> NodeParts:
    families = choose_node_families(config)
    if config.node.slurm_conf and not find_slurm_conf(config.node.slurm_conf):
        raise ConfigError(f"node.slurm_conf: cannot read {config.node.slurm_conf}")
    cluster = _own_cluster(config)
    filters = ClusterSettings(config, cluster)
    backend = NodeBackend(config.node, config.slow_interval, filters, config.timeout)
    config = changed(config, clusters=[cluster], state_dir="")  # that is for the cluster's agent
    sources: list[SourceName] = ["cgroups", "gpus"] if config.node.gpus else ["cgroups"]
    backend_settings = (
        changed(config.node, disable=()),
        config.slow_interval,
        filters.pool_filter,
        filters.queue_filter,
    )
    privacy = PrivacyWatch(backend.private_data)
    poller = Poller(
        backend, sources, config, cluster.name, backend_settings=backend_settings, privacy=privacy
    )
    return NodeParts(config, NodeMonitor(config, families, poller, backend, repeating), backend)


def push_offset(node: str, interval: float) -> float:
    """The node's own moment in the interval, the same after each restart. Similar names spread evenly."""
    digest = hashlib.sha256(node.encode()).digest()
    return interval * int.from_bytes(digest[:4], "big") / 2**32


def _own_cluster(config: Config) -> Cluster:
    if len(config.clusters) == 1:
        return config.clusters[0]
    name = read_cluster_name(find_slurm_conf(config.node.slurm_conf))
    for cluster in config.clusters:
        if str(cluster.name).lower() == name:
            return cluster
    names = ", ".join(str(cluster.name) for cluster in config.clusters)
    raise ConfigError(f"cannot tell which cluster this node is in; choose among {names} with --cluster")
