"""How the agent names itself to a backend."""

import socket

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from otel_slurm.version import __version__


def agent_resource(cluster_name: str | None = None, service_name: str = "otel-slurm") -> Resource:
    """The SDK's own instance id is random, so each restart would start new series.

    `cluster_name` is given when there are several. Each pushes on its own schedule, and needs its own id:
    Prometheus refuses the samples of one target_info series when they arrive out of order.
    """
    given = OTELResourceDetector().detect().attributes
    instance = str(given.get("service.instance.id", socket.gethostname()))
    return Resource.create(
        {
            "service.name": service_name,
            "service.version": __version__,
            **given,
            "service.instance.id": f"{instance}/{cluster_name}" if cluster_name else instance,
        }
    )
