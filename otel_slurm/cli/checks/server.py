"""Tries to listen where the settings say."""

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config import Server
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
