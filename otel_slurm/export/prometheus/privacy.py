"""Keeps the numbers of a site that sets PrivateData from clients without credentials."""

from collections.abc import Collection

from otel_slurm.config import Server
from otel_slurm.export.prometheus.sections import Sections

REMEDY = (
    "give [server] a username and password_file, or a token_file; "
    "or set ignore_private_data = true there to show the metrics to everyone"
)
_HEALTH = (b"# TYPE slurm_agent_", b"# TYPE slurm_controller_up ", b"# TYPE target_info ")


def heeds_private_data(settings: Server) -> bool:
    """Whether anyone may ask for the page, and the administrator has not said that this is meant."""
    has_credentials = settings.username or settings.token_file or settings.token_env
    return not (has_credentials or settings.ignore_private_data)


def refusal(private_data: Collection[str]) -> str:
    words = ",".join(sorted(private_data))
    return f"/metrics is refused, and so is the status page, because Slurm has PrivateData={words}"


def only_health(sections: Sections) -> Sections:
    """The metrics that say whether Slurm answers. They tell nothing of its users, jobs or nodes."""
    return {heading: samples for heading, samples in sections.items() if any(h in heading for h in _HEALTH)}
