"""Connects one cluster's monitor to the SDK."""

from otel_slurm.export.resource import agent_resource
from otel_slurm.export.sdk import SdkBridge
from otel_slurm.runtime.monitor import ClusterMonitor


def open_bridge(monitor: ClusterMonitor) -> SdkBridge:
    one_of_several = monitor.cluster.name if len(monitor.config.clusters) > 1 else None
    return SdkBridge(monitor.metrics, agent_resource(one_of_several, monitor.service_name))
