"""How the agent names itself to a backend."""

import socket

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from otel_slurm.version import __version__


def agent_resource(one_of_several: str | None = None) -> Resource:
    """The SDK's own instance id is random, so each restart would start new series.

    Each of several clusters pushes on its own schedule, and needs an id of its own: Prometheus
    refuses the samples of one target_info series when they arrive out of order.
    """
    given = OTELResourceDetector().detect().attributes
    instance = str(given.get("service.instance.id", socket.gethostname()))
    return Resource.create(
        {
            "service.name": "otel-slurm",
            "service.version": __version__,
            **given,
            "service.instance.id": f"{instance}/{one_of_several}" if one_of_several else instance,
        }
    )
