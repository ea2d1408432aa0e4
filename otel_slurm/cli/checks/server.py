"""Tries to listen where the settings say, and tells who would get the page."""

from collections.abc import Iterator

from otel_slurm.cli.checks.findings import Finding, Verdict
from otel_slurm.config import Config, Server
from otel_slurm.export.prometheus import privacy
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer, PortInUse
from otel_slurm.support.errors import AgentError


def check_server(settings: Server, pushes: bool) -> Finding:
    if not settings.enabled:
        return (
            Finding("ok", "off")
            if pushes
            else Finding("FAIL", "off, and nothing is pushed", "add a destination")
        )
    try:
        with MetricsServer(settings, Page(), lambda: True) as server:
            return Finding("ok", f"can serve {server.url}")
    except PortInUse:
        return Finding(
            "warn", f"{settings.listen} is in use", "unless that is the agent itself, change --listen"
        )
    except AgentError as error:
        return Finding("FAIL", str(error), "correct the [server] settings")


def check_privacy(config: Config, private_data: frozenset[str] | None, how_to_read: str) -> Iterator[Finding]:
    """Tells who would get the page, given Slurm's PrivateData.

    `private_data` is None where the setting cannot be read; `how_to_read` says what would help.
    """
    if not (config.server.enabled and privacy.heeds_private_data(config.server)):
        return
    if private_data is None:
        text = "PrivateData cannot be read, so /metrics is served to anyone who can connect"
        yield Finding("warn", text, f"if the site sets it, give [server] credentials; or {how_to_read}")
    elif private_data:
        # An agent that pushes may have no use for its page.
        verdict: Verdict = "warn" if config.destinations_for("metrics") else "FAIL"
        yield Finding(verdict, privacy.refusal(private_data), privacy.REMEDY)
